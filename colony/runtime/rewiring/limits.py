"""How much work one plan may take. Mutations run one at a time, so the others wait that long."""

from contextlib import suppress
from typing import NamedTuple

import orjson

from colony.cel import BudgetSpent, StepBudget
from colony.model.json import Json
from colony.model.topology import Topology
from colony.mutation import body
from colony.mutation.blueprint import block
from colony.mutation.facts import Facts
from colony.mutation.plan import Plan, Refusal
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.proposals import bodies
from colony.runtime.rewiring.verdicts import Planner


class Limits(NamedTuple):
    whose: str
    size: int  # in bytes
    entries: int  # in all its diffs together
    steps: int  # of CEL. New nodes, edges and expressions count as some, too


USUAL = Limits("a mutation", body.MAX_BYTES, body.MAX_ENTRIES, 50_000_000)
OF_AN_AGENT = Limits("an agent's mutation", 1024 * 1024, 1000, 500_000)


def bounded(make_plan: Planner, document: Json, limits: Limits) -> Planner:
    def refuse(problem: str) -> Refusal:
        return verdicts.refusal("body", "schema", f"{limits.whose} {problem}. Split it up.")

    def plan(topology: Topology, facts: Facts) -> Plan | Refusal:
        diffs = (block(each, "diff").values() for each in bodies(document))
        entries = sum(len(value) for diff in diffs for value in diff if isinstance(value, list))
        if entries > limits.entries:
            return refuse(f"may have at most {limits.entries} entries")
        if _size(document) > limits.size:
            return refuse(f"may have at most {limits.size} bytes")
        with suppress(BudgetSpent), StepBudget(limits.steps) as budget:
            planned = make_plan(topology, facts)
            if not budget.spent:
                return planned
        return refuse("has too many new nodes, edges or costly conditions to plan at once")

    return plan


def _size(document: Json) -> int:
    try:
        return len(orjson.dumps(document))
    except orjson.JSONEncodeError:
        return 0  # The planner says what is wrong with it.
