"""A small colony for agents to rewire, on a clock that only the test moves.

What is sent to `/front` goes to `/out`, by way of the lane that `hop.lane` names if there is one.
`/agent` and `/team/agent` emit whatever they are told to.
"""

import math
from contextlib import asynccontextmanager

import trio

from colony.cell import Emission
from colony.model.message import Role
from colony.runtime.gate import approvals
from colony.runtime.gate.overview import overview
from colony.runtime.rewiring.verdicts import Origin
from tests.kernel.builders import Clock
from tests.runtime.probe import probe_type
from tests.support.colony import PATIENCE, boot
from tests.support.trees import cell, edge, hive, says, write_template, write_tree

ADA = Origin(role=Role.AGENT, agent="ada")
PROPOSAL = {"rationale": "A new lane.", "expected_outcome": "It is used.", "evidence": {"n": 1}}
WATCH_SECONDS = 60
SANDBOX = {"trust": "restricted", "network": "deny", "filesystem": {"runtime": True}}
ENDS = ("success", "failure", "inconclusive")


async def _relay(self, delivery):
    hop = delivery.message.hop
    return [Emission({"error_code": "asked_for"} if "fail" in hop else dict(hop), delivery.body)]


async def _fail(self, delivery):
    return [Emission({"error_code": "broken"}, delivery.body)]


async def _crash(self, delivery):
    raise RuntimeError("it has a bug")


async def _obey(self, delivery):
    orders = delivery.body.get("emit", [({"told": True}, delivery.body)])
    return [Emission(hop, body) for hop, body in orders]


HANDLERS = {"relay": _relay, "failing": _fail, "crashing": _crash, "puppet": _obey}


def lane(name, template="relay", **node):
    return {
        "add_nodes": [{"name": name, "template": template, **node}],
        "add_edges": [
            edge("./front", f"./{name}", f"has(hop.lane) && hop.lane == '{name}'"),
            edge(f"./{name}", "./out"),
        ],
    }


def write_shop(root, env=None, **gate):
    proposing, puppet = "has(hop.propose)", cell("puppet", contract={"multi_send_capable": True})
    nodes = {
        "/": hive(
            edge(".", "./front"),
            edge(".", "./team", "false"),
            edge("./front", "./out", default=True),
            edge("./agent", "/colony/mutations", proposing),
            edge("./agent", "./front", "has(hop.lane)"),
            edge("./agent", "./out", "has(hop.told)"),
        ),
        "/front": cell("relay"),
        "/out": cell("sink"),
        "/agent": puppet,
        "/team": hive(
            edge("./agent", "/colony/mutations", proposing),
            edge("./agent", "./out", "has(hop.told)"),
        ),
        "/team/agent": puppet,
        "/team/out": cell("sink"),
    }
    gate = {"mode": "enforce", "watch_min_messages": 2, "auto_undo": True} | gate
    write_tree(root, nodes, {"gate": gate}, env)
    for kind in HANDLERS:
        write_template(root, kind, {"": cell(kind)})
    script = {"runner": "python3", "script_inline": "print('[]')", "sandbox": SANDBOX}
    write_template(root, "script", {"": cell("code", script)})
    write_template(root, "shell", {"": cell("bash", {"sandbox": SANDBOX})})
    write_template(root, "box", {"": cell("store", {"schema": {"rows": {"id": "text"}}})})
    return root


class Shop:
    def __init__(self, colony, clock):
        self.colony, self.runtime, self.clock = colony, colony.runtime, clock
        self._record, self._steps = trio.open_memory_channel(math.inf)

    def notice(self, event):
        if event.kind == "gate":
            self._record.send_nowait(event.data)

    async def propose(self, diff, origin=ADA, **keys):
        document = {"scope": "/", "diff": diff, "proposal": PROPOSAL, **keys}
        return (await self.runtime.rewirer.submit(document, origin)).document["mutation"]

    async def propose_as_cell(self, diff, address="/agent", **keys):
        """The verdict that the cell is told."""
        document = {"scope": "/", "diff": diff, "proposal": PROPOSAL, **keys}
        await self.colony.send({"messages": [], "emit": [[{"propose": True}, document]]}, address)
        return await self.told()

    async def told(self):
        return (await self.colony.next(lambda heard: "mutation" in heard.body)).body["mutation"]

    async def decide(self, held, decision="approve", reason=""):
        verdict = await self.runtime.held_mutations.decide(held["id"], decision, "olga", reason)
        return verdict.document["mutation"]

    async def commit(self, diff, origin=ADA):
        """Propose, and approve if need be."""
        outcome = await self.propose(diff, origin)
        outcome = await self.decide(outcome) if outcome["outcome"] == "held" else outcome
        assert outcome["outcome"] == "committed", outcome
        return outcome

    async def use(self, name, times=2, role=Role.OPERATOR, **hop):
        for _ in range(times):
            await self.colony.send(says("hi"), "/front", hop={"lane": name, **hop}, role=role)

    def wait(self, seconds):
        self.clock.now += seconds
        self.runtime.services.clock.stepped()

    async def step(self, outcome, *steps):
        with trio.fail_after(PATIENCE):
            while True:
                event = await self._steps.receive()
                if event.get("id") == outcome["id"] and event["step"] in steps:
                    return event

    async def watch(self, outcome):
        """Let the watch run out, and return it once any undo is over."""
        self.wait(WATCH_SECONDS)
        await self.step(outcome, *ENDS)
        if (await self.watched(outcome))["undo"] == "due":
            await self.step(outcome, "undone", "undo_failed")
        return await self.watched(outcome)

    async def watched(self, outcome):
        return next(w for w in (await self.gate())["watches"] if w["id"] == outcome["id"])

    async def earn(self, changes=3, origin=ADA):
        """Three good changes are enough for the next to commit without a person."""
        for name in (f"good{number}" for number in range(changes)):
            done = await self.commit(lane(name), origin)
            await self.use(name)
            assert (await self.watch(done))["status"] == "success"

    async def gate(self, verify=False):
        return await overview(self.runtime.services, self.runtime.ledger_sync, verify=verify)

    async def trust(self, agent="ada"):
        return {entry["id"]: entry["trust"] for entry in (await self.gate())["agents"]}.get(agent)

    async def held(self):
        return await self.runtime.journal.read(approvals.listed)

    async def signed(self, outcome):
        await self.runtime.ledger_sync.sign()
        return (await self.runtime.ledger_sync.store()).kernel.steps(outcome["id"])


@asynccontextmanager
async def reopen(root, clock):
    types = {kind: probe_type(handle) for kind, handle in HANDLERS.items()}
    async with boot(root, types, clock=clock) as colony:
        shop = Shop(colony, clock)
        with colony.runtime.events.watched(shop.notice):
            yield shop


def open_shop(root, **gate):
    return reopen(write_shop(root, **gate), Clock())


def codes(outcome):
    return {finding["code"] for finding in outcome["gate"]["findings"]}
