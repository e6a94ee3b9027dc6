"""Kill the daemon at random under traffic and mutations, and check the promises.

python -m tests.faults.kills --kills 1000 --seed 1
"""

import json
from collections import Counter

from tests.faults.killing import PATIENCE, Trial, main
from tests.support.trees import cell, edge, hive, tool_call, write_template, write_tree

PASS_ON = "import json, sys; print(json.dumps(json.load(sys.stdin)['body']))"
STEP = cell("code", {"runner": "python3", "runner_mode": "warm", "script_inline": PASS_ON})


class Inserts(Trial):
    """Inserts go `/` -> a code cell -> a store, half of them straight; commands go to `bash`."""

    preload = ("cells.store", "cells.code", "cells.bash")

    def __init__(self, root, seed):
        super().__init__(root, seed)
        self.accepted = {"insert": set(), "command": set()}
        self.in_doubt = {}  # posts whose answer was cut off; each is repeated under its key
        edges = [
            edge(".", "./step-a", "hop.lane == 'long'"),
            edge(".", "./rows-a", "hop.lane == 'short'"),
            edge(".", "./shell", "hop.lane == 'command'"),
            edge("./step-a", "./rows-a"),
            edge("./rows-a", "./end"),
            edge("./shell", "./end"),
        ]
        store = cell("store", {"schema": {"rows": {"n": "int"}}})
        nodes = {"/step-a": STEP, "/step-b": STEP, "/rows-a": store, "/shell": cell("bash")}
        write_tree(
            root,
            {
                "/": hive(*edges),
                "/end": cell("code", STEP["params"] | {"script_inline": "print([])"}),
                **nodes,
            },
        )
        write_template(root, "spare", {"": store})

    def workers(self):
        self.whole_graph()
        return self.traffic, self.mutations

    def post(self, number, lane, **query):
        if lane == "command":
            call = {"command": f"echo {number} >> {self.root}/runs.txt"}
        else:
            call = {"operation": "insert", "table": "rows", "row": {"n": number}}
        self.in_doubt[number] = lane
        message = {"target": "/", "body": tool_call(call), "hop": {"lane": lane}}
        headers = {"idempotency-key": str(number)}
        self.http.post(
            self.url + "/messages", json=message, headers=headers, params=query
        ).raise_for_status()
        del self.in_doubt[number]
        self.accepted["command" if lane == "command" else "insert"].add(number)

    def traffic(self, chance):
        for number, lane in list(self.in_doubt.items()):
            self.post(number, lane)
        while True:
            self.post(
                next(self.numbers), chance.choices(["short", "long", "command"], [5, 4, 1])[0]
            )

    def mutations(self, chance):
        while True:
            step, rows, spares = self.whole_graph()
            flip = {"a": "b", "b": "a"}
            number = next(self.numbers)
            names = [f"./spare-{number}-{side}" for side in "ab"]
            request = chance.choice(
                [
                    {
                        "swap_nodes": [
                            {
                                "match": {"name": step[1:]},
                                "with": {"name": step[1:-1] + flip[step[-1]]},
                            }
                        ]
                    },
                    {
                        "move_nodes": [
                            {"match": {"name": rows[1:]}, "to": rows[1:-1] + flip[rows[-1]]}
                        ]
                    },
                    {
                        "add_nodes": [{"name": n, "template": "spare"} for n in names],
                        "add_edges": [edge(*names)],
                    }
                    if len(spares) < 8 and chance.random() < 0.1
                    else {
                        "replace_nodes": [
                            {
                                "match": {"name": rows[1:]},
                                "with": {"params": {"query_timeout_ms": 60_000 + number}},
                            }
                        ]
                    },
                ]
            )
            self.mutate({"diff": request})

    def whole_graph(self):
        """Check that no mutation is half applied, in the graph or on disk."""
        graph = self.get("/colony/graph")["graph"]
        paths = {node["path"] for node in graph["nodes"]}
        edges = Counter((e["from"], e["to"]) for e in graph["edges"])
        [rows] = [path for path in paths if path.startswith("/rows")]
        [step] = [source for source, _ in edges if source.startswith("/step")]
        spares = {path[:-1] for path in paths if path.startswith("/spare")}
        expected = [
            ("/", step),
            ("/", rows),
            ("/", "/shell"),
            (step, rows),
            (rows, "/end"),
            ("/shell", "/end"),
        ]
        assert edges == Counter(expected + [(s + "a", s + "b") for s in spares]), edges
        folders = {f"/{path.parent.name}" for path in (self.root / "main").glob("*/config.json")}
        assert folders == paths, folders ^ paths
        return step, rows, spares

    def verdict(self):
        for number, lane in list(self.in_doubt.items()):
            self.post(number, lane)
        self._settle()
        step, rows, _ = self.whole_graph()
        # Wire the other code cell too, since a redrive goes to the very cell it died at.
        other = "./step-b" if step == "/step-a" else "./step-a"
        self.http.post(
            self.url + "/colony/mutations", json={"diff": {"add_edges": [edge(other, "." + rows)]}}
        )
        # A script that was running at four kills in a row is set aside. It has emitted nothing.
        exhausted = self.rows(
            "colony.db", "SELECT id FROM dead_letters WHERE error_code = 'replay_exhausted'"
        )
        for start in range(0, len(exhausted), 1000):
            ids = exhausted[start : start + 1000]
            self.http.post(
                self.url + "/colony/dead_letters/redrive", json={"ids": ids}
            ).raise_for_status()
        self._settle()
        self.kill()

        inserted = Counter(self.rows(f"main{rows}/cell.db", "SELECT n FROM rows"))
        runs = self.root / "runs.txt"
        ran = Counter(map(int, runs.read_text().split() if runs.exists() else []))
        letters = self.rows(
            "colony.db", "SELECT message_json FROM dead_letters WHERE error_code = 'interrupted'"
        )
        interrupted = {
            int(json.loads(text)["body_payload"].split("echo ")[1].split()[0]) for text in letters
        }
        logged = set(
            self.rows("colony.db", "SELECT id FROM mutation_log WHERE status = 'committed'")
        )
        others = "SELECT error_code FROM dead_letters WHERE error_code != 'interrupted'"
        return {
            "inserts": len(self.accepted["insert"]),
            "commands": len(self.accepted["command"]),
            "mutations": len(logged),
            "commands_interrupted": len(interrupted),
            "scripts_redriven": len(exhausted),
        }, {
            "inserts_lost": len(self.accepted["insert"] - inserted.keys()),
            "inserts_doubled": sum(count > 1 for count in inserted.values()),
            "commands_lost": len(self.accepted["command"] - ran.keys() - interrupted),
            "commands_doubled": sum(count > 1 for count in ran.values()),
            "mutations_lost": len(self.committed - logged),
            "other_dead_letters": len(self.rows("colony.db", others)),
        }

    def _settle(self):
        sql = "SELECT trace_id FROM deliveries JOIN message_log USING (seq) LIMIT 1"
        while self.rows("colony.db", sql):
            for lane in ("long", "command"):
                self.post(next(self.numbers), lane, wait=PATIENCE / 2)


if __name__ == "__main__":
    main(Inserts, __doc__)
