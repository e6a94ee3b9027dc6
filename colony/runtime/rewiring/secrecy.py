"""Keeping the values of `.env` from an agent whose diff names them.

Cutting a value out of an answer is not enough: an address or an error may show a part of it, and a
condition can ask about it one letter at a time. So what an agent is told comes from a plan that
never saw the value, and has the stand-in `hidden_NAME` in its place.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

from attrs import evolve

from colony.model.faults import Faults
from colony.model.json import Json, JsonObject
from colony.model.substitution import env_tokens
from colony.model.topology import Topology
from colony.mutation.body import read_body, substituted
from colony.mutation.facts import Facts
from colony.mutation.plan import Plan, Refusal
from colony.runtime.rewiring.proposals import bodies
from colony.runtime.rewiring.verdicts import Planner, concealed

_WITHHELD = "the cause is withheld, since it depends on a value from .env"


def named(document: Json) -> set[str]:
    """The variables of the env tokens anywhere in its diffs."""
    return {name for body in bodies(document) for name, _ in env_tokens(body.get("diff"))}


def spells_tokens(document: Json) -> bool:
    """`ctx` is written into params, which are searched for env tokens only afterwards."""
    contexts = (body["ctx"] for body in bodies(document) if isinstance(body.get("ctx"), dict))
    texts = (value for ctx in contexts for value in ctx.values() if isinstance(value, str))
    return any("${" in text or text.endswith("$") for text in texts)


def discreet(make_plan: Planner, document: Json, *, applied: bool) -> Planner:
    """A planner whose refusals show no value. Unless it is to be `applied`, nor do its plans."""

    def plan(topology: Topology, facts: Facts) -> Plan | Refusal:
        names = facts.env.keys() if spells_tokens(document) else named(document)
        if not (secret := {name for name in names if facts.env.get(name)}):
            return make_plan(topology, facts)
        # A plan shows the tokens in params, and those may be valid only with the real value.
        hidden = set() if applied else _wired(document, facts)
        planned = make_plan(topology, _without(facts, hidden))
        if isinstance(planned, Plan) or hidden == secret:
            return planned
        blind = make_plan(topology, _without(facts, secret))
        seen = blind.violations if isinstance(blind, Refusal) else ()
        safe = {(found.code, found.pointer): found.message for found in seen}
        told = (
            evolve(found, message=safe.get((found.code, found.pointer), _WITHHELD))
            for found in planned.violations
        )
        return evolve(planned, violations=tuple(told))

    return plan


def without_values(answer: JsonObject, document: Json, env: Mapping[str, str]) -> JsonObject:
    """For the verdict of a commit, which comes from the real plan."""
    values = {env[name]: name for name in named(document) if name in env}

    def clean(item: Json) -> Json:
        if isinstance(item, dict):
            return {key: clean(member) for key, member in item.items()}
        if isinstance(item, list | tuple):
            return [clean(member) for member in item]
        return concealed(item, values) if isinstance(item, str) else item

    if not values:
        return answer
    return answer | {key: clean(answer[key]) for key in answer.keys() - {"outcome", "id"}}


def _wired(document: Json, facts: Facts) -> set[str]:
    names: set[str] = set()
    for body in bodies(document):
        with suppress(Faults):
            substituted(read_body(body), facts, names)
    return names


def _without(facts: Facts, names: Collection[str]) -> Facts:
    return evolve(facts, env={**facts.env, **{name: f"hidden_{name}" for name in names}})
