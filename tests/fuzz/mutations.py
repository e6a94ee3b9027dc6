"""A mutation: a plan or a refusal. A plan leaves no loose edge, and its undo restores the edges."""

import json

import orjson

from colony.model.json import loads
from colony.mutation.plan import Plan
from colony.mutation.undo import plan_undo
from tests.fuzz.target import Target, encoded
from tests.mutation.test_refusals import CASES, WORLD, library_entry, rows
from tests.mutation.world import cut, match, node, on, states
from tests.support.trees import edge

WORDS = [
    *["source", "./source", "./collector", "desk", "desk/clerk", "./desk/clerk", "open/in", "rows"],
    *["plain", "pair", "pair@1.0.0", "hive", "ref", "store", "stray", "../x", "/colony", "./a"],
    *["${TOKEN}", "${ctx.a}", "${uuid7:a}", "true", "hop.a ==", "inactive", "birth", "adopt"],
    *["condition", "modifier", "default", "call", "lane", "params", "override_params", "scope"],
    *["template", "name", "with", "ports", "contract", "cell", "type", "set_context", "graph"],
]


def check(data):
    try:
        document = loads(data)
    except orjson.JSONDecodeError:
        return False
    planned = WORLD.submit(document)
    assert document == loads(data)
    if not is_sound(planned):
        return False
    undone = plan_undo(planned.topology, json.loads(json.dumps(planned.inverse)), WORLD.facts, [])
    if is_sound(undone):
        assert _ends(undone.topology) == _ends(WORLD.topology)
    return True


def is_sound(planned):
    """Whether it is a plan. Either kind of answer must be fit to send."""
    orjson.dumps(planned.to_json())
    if not isinstance(planned, Plan):
        assert planned.details
        return False
    for ends in _ends(planned.topology):
        assert all(end in planned.topology.nodes or end.startswith("/colony") for end in ends)
    return True


def _ends(topology):
    return sorted((found.source, found.target) for found in topology.edges())


_GROW = {
    "add_nodes": [node("p", "pair", override_params={"a": {"size": 2}})],
    "add_edges": [edge("./source", "./p", on("a"), modifier=states("b"))],
}
_DIFFS = [
    _GROW,
    {"remove_edges": [cut("./source", "./collector")], "seed_rows": [rows()]},
    {"remove_nodes": [match("collector")]},
    {"move_nodes": [match("collector", to="open/collector")]},
    {"swap_nodes": [match("collector", node("next"))]},
    {"replace_nodes": [match("collector", {"template": "plain", "params": {"size": 3}})]},
    {"add_templates": [library_entry("new")], "add_nodes": [node("n", "new")]},
]
TARGET = Target(
    check,
    encoded(
        *({"scope": "/", "ctx": {"a": "b"}, "diff": diff} for diff in _DIFFS * 8),
        *({"diff": {operation: [entry]}} for _, operation, entry, *_ in CASES),
        {"manifest": [{"diff": diff} for diff in _DIFFS[:4]], "atomic": True},
    ),
    WORDS,
)
