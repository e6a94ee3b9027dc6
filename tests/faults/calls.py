"""Kill the daemon at random under keys, calls, retries, delays, approvals and mutations.

    python -m tests.faults.calls --kills 1000 --seed 1

| lane | way |
|---|---|
| keyed | a plain edge to a concurrent cell with keys, whose first tries fail or crash |
| delayed | the same, behind `delay_ms` |
| plain | a call to such a cell |
| deferred | a call that is answered with a notice, and in full later |
| hive | a call to a hive, in which it fans out, is delayed and makes a call of its own |
| pay | a call to a cell that must not run twice, and for which half must be approved |
| awaited | a call to a cell that awaits `plain`, `hive`, `pay`, and a `pay` with a short timeout |
| outside | a call by the client, to the hive |

Meanwhile the cells are swapped, moved and retuned, and some of that is undone.
"""

import json
from collections import Counter, defaultdict
from itertools import pairwise
from time import time

from tests.faults.call_cells import note
from tests.faults.killing import Trial, main
from tests.support.trees import cell, edge, hive, says, write_tree

LANES = ("keyed", "delayed", "plain", "deferred", "hive", "pay", "awaited", "outside")
ORDERED = ("keyed", "delayed", "plain", "awaited")
TYPES = ("Book", "Front", "Work", "Pay", "Waiter")
SWAPPED, MOVED = ("front", "waiter", "solo", "work"), ("desk", "pay")
DELAY_MS = 40
KEYS = 6
BACKLOG = 150
# A handler that was running at four kills in a row is given up.
GIVEN_UP = "replay_exhausted"


def lanes(*names):
    return f"hop.lane in {json.dumps(names)}"


def call(source, target, *names):
    return edge(source, target, names and lanes(*names), call=True)


class Calls(Trial):
    preload = ("tests.faults.call_cells",)

    def __init__(self, root, seed):
        super().__init__(root, seed)
        self.diary = root / "diary.txt"
        self.diary.touch()
        self.sent, self.in_doubt = {}, None  # the context of each number; one that was cut off
        installed = root / "installed/call_cells-1.dist-info"
        installed.mkdir(parents=True)
        (installed / "METADATA").write_text("Name: call-cells\nVersion: 1\n")
        points = "".join(f"{t.lower()} = tests.faults.call_cells:{t}\n" for t in TYPES)
        (installed / "entry_points.txt").write_text(f"[colony.cells]\n{points}")

        def made(kind, **keys):
            return cell(kind, {"diary": str(self.diary)}, **keys)

        retry = {"attempts": 3, "backoff_ms": 4}
        work = made("work", order_by="context.key", retry=retry)
        twins = {"front": made("front"), "solo": work, "work": work}
        twins["waiter"] = made("waiter", order_by="context.key")
        edges = [
            edge(".", "./solo-a", lanes("keyed")),
            edge(".", "./solo-a", lanes("delayed"), delay_ms=DELAY_MS),
            edge("./solo-a", "./book"),
            edge(".", "./front-a", lanes("plain", "deferred", "hive", "pay", "awaited")),
            edge("./front-a", "./book", "has(hop.booked)"),
            call("./front-a", "./waiter-a", "awaited"),
            call(".", "./desk-a", "outside"),
        ]
        for caller in ("./front-a", "./waiter-a"):
            edges += [
                call(caller, "./work-a", "plain", "deferred"),
                call(caller, "./desk-a", "hive"),
                call(caller, "./pay-a", "pay", "hurried"),
            ]
        desk = hive(
            edge(".", "./quiet", "has(hop.lane)"),
            edge(".", "./quiet", "has(hop.lane)", delay_ms=DELAY_MS),
            edge(".", "./front", "has(hop.lane)", delay_ms=5),
            call("./front", "./work"),
            edge("./front", ".", "has(hop.booked)"),
        )
        nodes = {
            "/": hive(*edges),
            "/book": made("book"),
            "/pay-a": made("pay", approve="context.large", retry=retry),
            "/desk-a": desk,
            "/desk-a/quiet": made("book"),
            "/desk-a/front": made("front"),
            "/desk-a/work": work,
        }
        nodes |= {f"/{name}-{side}": twins[name] for name in SWAPPED for side in "ab"}
        # So small that most mail is read back from the journal.
        write_tree(root, nodes, {"mailbox_default_capacity": 8})

    def workers(self):
        return self.traffic, self.mutations, self.approvals

    def post(self, number):
        self.in_doubt, context = number, self.sent[number]
        message = {"target": "/", "body": says("go"), "hop": {"lane": context["lane"]}}
        self.http.post(
            self.url + "/messages",
            json=message | {"headers": context},
            headers={"idempotency-key": str(number)},
        ).raise_for_status()
        self.in_doubt = None

    def traffic(self, chance):
        if self.in_doubt is not None:
            self.post(self.in_doubt)
        while self.process.is_alive():
            if self.rows("colony.db", "SELECT count(*) FROM deliveries")[0] > BACKLOG:
                self.process.join(0.02)
                continue
            for lane in chance.choices(LANES, k=10):
                number = len(self.sent)
                self.sent[number] = {
                    "n": number,
                    "lane": lane,
                    "key": f"{lane}-{chance.randrange(KEYS)}",
                    "failures": chance.choice([0, 0, 0, 1, 2]),
                    "large": chance.random() < 0.5,
                    "allowed": chance.random() < 0.7,
                    "at": time(),
                }
                self.post(number)

    def approvals(self, chance):
        while True:
            self.decide_all(repeats=chance.randint(1, 2))
            self.process.join(chance.random() / 10)

    def decide_all(self, repeats=1):
        for held in self.held_calls():
            [headers] = self.rows(
                "colony.db", f"SELECT message_json FROM deferred WHERE id = '{held['id']}'"
            ) or [None]
            if headers is None:
                continue
            context = json.loads(headers)["headers"]["context"]
            if context["allowed"]:
                note(self.diary, "approve", context["n"], context.get("step", "-"))
            for _ in range(repeats):
                self.decide(held, "approve" if context["allowed"] else "reject")

    def mutations(self, chance):
        while True:
            graph = self.get("/colony/graph")["graph"]
            name = chance.choice(SWAPPED + MOVED)
            [now] = {e["to"][1:] for e in graph["edges"]} & {f"{name}-a", f"{name}-b"}
            other, match = f"{name}-{'ab'[now.endswith('a')]}", {"match": {"name": now}}
            if name != "desk" and chance.random() < 0.3:
                tuned = {"with": {"params": {"tune": next(self.numbers) + 1}}}
                diff = {"replace_nodes": [match | tuned]}
            elif name in SWAPPED:
                diff = {"swap_nodes": [match | {"with": {"name": other}}]}
            else:
                diff = {"move_nodes": [match | {"to": other, "subtree": True}]}
            made = self.mutate({"diff": diff})
            if chance.random() < 0.2:
                self.mutate({}, f"/colony/mutations/{made}/undo")
            self.process.join(chance.random() / 20)

    def verdict(self):
        if self.in_doubt is not None:
            self.post(self.in_doubt)
        stuck = self.drain(self.decide_all)
        self.kill()
        audit = Audit(self)
        for number in self.sent:
            audit.check(number)
        audit.check_order()
        logged = self.rows("colony.db", "SELECT id FROM mutation_log WHERE status = 'committed'")
        done = {"messages": len(self.sent), "mutations": len(logged), **audit.outcomes}
        return done, audit.broken | {
            "stuck": stuck,
            "mutations_lost": len(self.committed - set(logged)),
            "calls_left_open": self.rows("colony.db", "SELECT count(*) FROM closed_calls")[0],
        }


class Audit:
    """Holds what came back against what was sent, and against what the cells really did."""

    def __init__(self, trial):
        self.sent, self.outcomes = trial.sent, Counter()
        faults = "lost doubled wrong paid_twice paid_unasked early out_of_order overlapped"
        self.broken = {name: [] for name in (*faults.split(), "other_dead_letters")}
        self.finals, self.late, self.arrivals = defaultdict(list), defaultdict(list), []
        arrivals = """SELECT headers, body_payload FROM message_log
            WHERE to_path = '/book' OR (to_path = '/' AND answers IS NOT NULL) ORDER BY seq"""
        for headers, body in trial.rows("colony.db", arrivals):
            headers, text = json.loads(headers), json.loads(body)["messages"][-1]["text"]
            number, text = headers["context"]["n"], headers["hop"].get("error_code") or text
            if text.startswith("late "):
                self.late[number].append(text.removeprefix("late pay="))
            elif text != "pending":
                self.finals[number].append(text)
                self.arrivals += [number] * (text != GIVEN_UP)
        letters = "SELECT error_code, message_json FROM dead_letters"
        for code, message in trial.rows("colony.db", letters):
            context = json.loads(message)["headers"]["context"]
            number, step = context["n"], context.get("step")
            if code == GIVEN_UP and context["lane"] in ("keyed", "delayed"):
                self.finals[number].append(code)
            elif code not in (GIVEN_UP, "interrupted") and not (
                # Its caller had stopped waiting.
                code == "already_answered" and (step == "hurried" or self.gave_up(number))
            ):
                self.broken["other_dead_letters"].append(f"{number}: {code}")
        self.diary = [line.split() for line in trial.diary.read_text().splitlines()]
        self.events = defaultdict(list)
        for event, number, step, _, at in self.diary:
            self.events[int(number), step].append((event, float(at)))

    def gave_up(self, number):
        return self.finals[number] == [GIVEN_UP]

    def fault(self, name, number, *seen):
        self.broken[name].append(" ".join(map(str, (number, self.sent[number]["lane"], *seen))))

    def one(self, number, finals):
        if len(finals) != 1:
            self.fault("doubled" if finals else "lost", number, finals)
        return finals[0] if len(finals) == 1 else GIVEN_UP

    def check(self, number):
        sent, final = self.sent[number], self.one(number, self.finals[number])
        if sent["lane"] == "pay":
            self.check_pay(number, "-", final)
        elif sent["lane"] != "awaited":
            self.check_work(number, "-", final)
        elif final == GIVEN_UP:
            for step in ("pay", "hurried"):
                self.check_pay(number, step, GIVEN_UP)
        elif "=" not in final:
            self.fault("wrong", number, final)
        else:
            steps = dict(pair.split("=") for pair in final.split())
            # Each repeat of the handler must have heard the same.
            heard = {event for event, _ in self.events[number, "-"]}
            if heard != {f"heard:{step}:{said}" for step, said in steps.items()}:
                self.fault("wrong", number, final, heard)
            if steps["pay"] == "pending":
                steps["pay"] = self.one(number, self.late[number])
            elif self.late[number]:
                self.fault("doubled", number, final, self.late[number])
            for step, said in steps.items():
                check = self.check_pay if step in ("pay", "hurried") else self.check_work
                check(number, step, said)

    def check_work(self, number, step, said):
        sent = self.sent[number]
        begun = [at for event, at in self.events[number, step] if event == "begin"]
        if said != GIVEN_UP and (said != f"done-{number}" or len(begun) <= sent["failures"]):
            self.fault("wrong", number, step, said, f"after {len(begun)} tries")
        if sent["lane"] == "delayed" and begun and begun[0] < sent["at"] + DELAY_MS / 1000:
            self.fault("early", number)
        self.outcomes[said.partition("-")[0]] += 1

    def check_pay(self, number, step, said):
        sent, events = self.sent[number], [event for event, _ in self.events[number, step]]
        held, runs = sent["large"] and step != "hurried", events.count("pay")
        possible = {GIVEN_UP: (0, 1)}
        if held and not sent["allowed"]:
            possible["approval_rejected"] = (0,)
        else:
            possible |= {f"paid-{number}": (1,), "outcome_unknown": (0, 1)}
        if step == "hurried":
            possible["timeout"] = (0,)
        if runs > 1:
            self.fault("paid_twice", number, step)
        elif runs not in possible.get(said, ()):
            self.fault("wrong", number, step, said, f"after {runs} runs")
        if held and runs and events[0] != "approve":
            self.fault("paid_unasked", number, step)
        self.outcomes[said.partition("-")[0]] += 1

    def check_order(self):
        """In the order of the answers, and in what the handlers did, kills or not."""
        answered, worked = defaultdict(list), defaultdict(list)
        for number in self.arrivals:
            if self.sent[number]["lane"] in ORDERED:
                answered[self.sent[number]["key"]].append(number)
        for numbers in answered.values():
            for first, second in pairwise(numbers):
                if first > second:
                    self.fault("out_of_order", second, "answered after", first)
        for event, number, step, process, _ in self.diary:
            if event in ("begin", "end"):
                worked[self.sent[int(number)]["key"], step].append((event, int(number), process))
        for entries in worked.values():
            for (before, first, old), (after, second, new) in pairwise(entries):
                if old == new and before == after:
                    self.fault("overlapped", second, "with", first)
                # After a kill, all whose end was not yet committed may run again.
                elif old == new and first > second and self.sent[first]["lane"] in ORDERED[:3]:
                    self.fault("out_of_order", second, "ran after", first)


if __name__ == "__main__":
    main(Calls, __doc__)
