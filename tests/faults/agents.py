"""Kill the daemon at random while 50 customers talk to an agent through a `chat`.

    python -m tests.faults.agents --kills 300 --seed 1

A question is `KIND CHAT NUMBER`, and its kind decides what the model does:

| kind | the model calls |
|---|---|
| plain | nothing |
| pay | `look`, which is read-only, and `pay`, which must not run twice |
| refund | a tool that waits for a person. Every third is turned down |
| helper | a sub-agent, which calls `look` and `pay` |
| remind | `remind`, for a second later |

Half of the chats stream. A customer who is cut off asks again under the same key, or gives up.
Meanwhile the agent and the model are retuned, and the threads are short enough to be compacted.
"""

import json
import re
from collections import Counter, defaultdict
from functools import partial

from colony.surface.errors import UNAVAILABLE
from tests.faults.killing import Trial, main
from tests.support.openai_server import calls, openai_server_thread
from tests.support.trees import cell, edge, hive, write_tree

CHATS = 50
KINDS = ("plain", "pay", "refund", "helper", "remind")
QUESTION = re.compile(rf"({'|'.join(KINDS)}) (\d+) (\d+)")
# A handler that was running at four kills in a row is given up, and its caller is told.
GIVEN_UP = "replay_exhausted"
TOOLS = '''
import time
from colony.sdk import Context, tool

def run(name, n, ctx):
    with open(ctx.params["diary"], "a") as file:
        file.write(f"{name} {n}\\n")
    time.sleep(n % 4 / 5)  # Long enough for a kill to find some calls half done.
    return f"{name}-done-{n}"

@tool(read_only=True)
def look(n: int, ctx: Context) -> str:
    """Look."""
    return run("look", n, ctx)

@tool
def pay(n: int, ctx: Context) -> str:
    """Pay."""
    return run("pay", n, ctx)

@tool(approval=True)
def refund(n: int, ctx: Context) -> str:
    """Refund."""
    return run("refund", n, ctx)
'''


class Agents(Trial):
    preload = ("cells.agent", "cells.chat", "cells.llm", "cells.python", "cells.timer")
    rows_per_life = 1200

    def __init__(self, root, seed):
        super().__init__(root, seed)
        self.diary = root / "outside/diary.txt"
        self.diary.parent.mkdir()
        self.diary.touch()
        self.asked, self.replies = {}, {}  # by number: the question; what its request got
        self.in_doubt = {}  # by chat: the number that a kill cut off
        self.approved, self.bad_threads = set(), []

    def run(self, kills):
        with openai_server_thread(default=self.think) as self.model:
            self.write()
            return super().run(kills)

    def write(self):
        sandbox = {"trust": "restricted", "filesystem": {"write": [str(self.diary.parent)]}}
        pairs = [("chat", "support"), ("helper", "model"), ("helper", "tools")]
        pairs += [("support", name) for name in ("model", "tools", "helper", "timer")]
        nodes = {
            "/": hive(*(edge(f"./{a}", f"./{b}", call=True) for a, b in pairs)),
            "/chat": cell("chat", {"mount": "chat"}),
            "/support": cell("agent", {"instructions": "Serve.", "context_tokens": 1000}),
            "/helper": cell("agent", {"instructions": "Help.", "description": "Helps."}),
            "/model": cell("llm", self.model.params()),
            "/timer": cell("timer"),
            "/tools": cell(
                "python", {"source": TOOLS, "diary": str(self.diary), "sandbox": sandbox}
            ),
        }
        write_tree(self.root, nodes)

    def think(self, request):
        """The model. It also holds each thread that it is shown against the order of the turns."""
        self.model.requests.clear()
        messages = request.json["messages"]
        if not request.json.get("tools"):
            return "A summary."
        said = (m["content"] for m in messages if m["role"] == "user")
        asked = [found.groups() for text in said if (found := QUESTION.fullmatch(text))]
        numbers = [int(number) for _, _, number in asked]
        if len({chat for _, chat, _ in asked}) > 1 or numbers != sorted(set(numbers)):
            self.bad_threads.append(asked)
        if messages[-1]["role"] == "tool":
            start = max(at for at, m in enumerate(messages) if m["role"] == "assistant")
            results = " | ".join(m["content"] for m in messages[start + 1 :])
            function = messages[start]["tool_calls"][0]["function"]
            if function["name"] == "late_result":
                return f"late {json.loads(function['arguments'])['tool']}: {results}"
            return f"answer {numbers[-1]}: {results}"
        (kind, chat, _), n = asked[-1], numbers[-1]
        return {
            "plain": f"answer {n}: ",
            "pay": calls(("look", {"n": n}), ("pay", {"n": n})),
            "refund": calls(("refund", {"n": n})),
            "helper": calls(("helper", {"task": f"pay {chat} {n}"})),
            "remind": calls(("remind", {"text": f"remind-done-{n}", "in_seconds": 1})),
        }[kind]

    def workers(self):
        return *(partial(self.talk, chat) for chat in range(CHATS)), self.approvals, self.retunes

    def talk(self, chat, chance):
        if chat in self.in_doubt and chance.random() < 0.7:
            self.ask(chat, self.in_doubt[chat])
        while True:
            number = next(self.numbers)
            self.asked[number] = f"{chance.choice(KINDS)} {chat} {number}"
            if not self.ask(chat, number):
                return

    def ask(self, chat, number):
        """Whether the whole reply came."""
        self.in_doubt[chat], streamed = number, chat % 2 == 1
        response = self.http.post(
            f"{self.url}/chat/v1/chat/completions",
            json={
                "messages": [{"role": "user", "content": self.asked[number]}],
                "stream": streamed,
            },
            headers={"x-conversation-id": f"c{chat}", "idempotency-key": str(number)},
        )
        if response.status_code == 503 and response.json()["error"] == UNAVAILABLE:
            return self.ask(chat, number)  # The chat is still starting.
        if streamed and response.is_success:
            data = re.findall(r"(?m)^data: (.*)", response.text)
            if data[-1:] != ["[DONE]"]:
                return False
            parts = [json.loads(item) for item in data[:-1]]
        else:
            parts = [response.json()]
        if "error" in parts[-1]:
            self.replies[number] = parts[-1]["error"]["code"]
        else:
            key = "delta" if streamed else "message"
            self.replies[number] = "".join(p["choices"][0][key].get("content", "") for p in parts)
        del self.in_doubt[chat]
        return True

    def approvals(self, chance):
        while True:
            self.decide_all(repeats=chance.randint(1, 2))
            self.process.join(chance.random() / 3)

    def decide_all(self, repeats=1):
        for held in self.held_calls():
            if allowed := (number := held["arguments"]["n"]) % 3 != 0:
                self.approved.add(number)
            for _ in range(repeats):
                self.decide(held, "approve" if allowed else "reject")

    def retunes(self, chance):
        while True:
            self.process.join(chance.random() * 2)
            tune = next(self.numbers)
            name, params = chance.choice(
                [("support", {"instructions": f"Serve {tune}."}), ("model", {"x_title": f"{tune}"})]
            )
            entry = {"match": {"name": name}, "with": {"params": params}}
            self.mutate({"diff": {"replace_nodes": [entry]}})

    def transcript(self, chat):
        cursor = 0
        while (page := self.get(f"/chat/conversations/c{chat}", after=cursor))["turns"]:
            yield from page["turns"]
            cursor = page["cursor"]

    def verdict(self):
        stuck = self.drain(self.decide_all)
        audit = Audit(self, {chat: list(self.transcript(chat)) for chat in range(CHATS)})
        self.kill()
        done = {"turns": len(audit.accepted), "retunes": len(self.committed), **audit.outcomes}
        return done, audit.broken | {"stuck": stuck, "bad_threads": self.bad_threads}


class Audit:
    """Holds each conversation against what was asked, and against what the tools really did."""

    def __init__(self, trial, transcripts):
        self.trial, self.outcomes = trial, Counter()
        faults = "lost doubled wrong paid_twice paid_unasked out_of_order late_lost late_doubled"
        self.broken = {name: [] for name in faults.split()}
        self.runs = Counter(trial.diary.read_text().splitlines())
        arrivals = """SELECT json_extract(body_payload, '$.messages[#-1].text') FROM message_log
            WHERE to_path = '/support' AND answers IS NULL"""
        self.accepted = Counter(trial.rows("colony.db", arrivals))
        letters = Counter(trial.rows("colony.db", "SELECT error_code FROM dead_letters"))
        self.broken["other_dead_letters"] = sorted(letters.keys() - {GIVEN_UP, "interrupted"})
        self.outcomes[GIVEN_UP] = letters[GIVEN_UP]
        self.answers, self.late = defaultdict(list), defaultdict(list)
        for chat, turns in transcripts.items():
            self.read(chat, turns)
        for number, question in trial.asked.items():
            self.check(number, question)
        for chat in transcripts:
            self.check_late(chat)

    def read(self, chat, turns):
        questions = {turn["id"]: turn["content"] for turn in turns if turn["role"] == "user"}
        order = []
        for turn in (turn for turn in turns if turn["role"] == "assistant"):
            said = turn["error_code"] or turn["content"]
            if turn["late"]:
                self.late[chat].append(said)
                continue
            _, asker, number = questions[turn["id"]].split()
            self.answers[int(number)].append(said if int(asker) == chat else f"in chat {chat}")
            order += [int(number)] * (said != GIVEN_UP)
        if order != sorted(order):
            self.broken["out_of_order"].append(f"chat {chat}: {order}")

    def check(self, number, question):
        answers, reply = self.answers[number], self.trial.replies.get(number)
        paid, refunded = self.runs[f"pay {number}"], self.runs[f"refund {number}"]
        due = int(question in self.accepted or reply is not None)
        faults = {
            "lost": len(answers) < due,
            "doubled": len(answers) > due or self.accepted[question] > 1,
            "paid_twice": paid > 1 or refunded > 1,
            "paid_unasked": refunded and number not in self.trial.approved,
        }
        if len(answers) == 1:
            [said] = answers
            unknown = "outcome_unknown" in said
            self.outcomes.update(paid=paid, refunded=refunded, outcome_unknown=int(unknown))
            told = f"pay-done-{number}" in said
            right = said.startswith(f"answer {number}: ") and paid >= told
            if question.startswith(("pay", "helper")):
                right &= told or unknown or GIVEN_UP in said
            faults["wrong"] = reply not in (None, said) or not (right or said == GIVEN_UP)
        for name in filter(faults.get, faults):
            self.broken[name].append(f"{question}: {answers}, replied {reply!r}, paid {paid}")

    def check_late(self, chat):
        """Each refund and reminder that a customer was promised comes back once, in their chat."""
        late, due, maybe = self.late[chat], 0, 0
        for number, question in self.trial.asked.items():
            kind, asker, _ = question.split()
            if int(asker) != chat or kind not in ("refund", "remind") or not self.answers[number]:
                continue
            if GIVEN_UP in self.answers[number][0]:
                maybe += 1
            else:
                due += 1
            told = sum(said == f"late {kind}: {kind}-done-{number}" for said in late)
            if told > 1:
                self.broken["late_doubled"].append(question)
            elif kind == "refund" and told > self.runs[f"refund {number}"]:
                self.broken["wrong"].append(f"{question}: told of a refund that was not paid")
        if not due <= len(late) <= due + maybe:
            name = "late_lost" if len(late) < due else "late_doubled"
            self.broken[name].append(f"chat {chat}: {due} were due: {late}")
        self.outcomes["late_answers"] += len(late)


if __name__ == "__main__":
    main(Agents, __doc__)
