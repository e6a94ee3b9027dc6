"""A deploy's bundle: `Faults`, or files that stay in the project, survive a round trip and plan."""

import json
import posixpath

import orjson
from attrs import evolve

from colony.model.bundle import Bundle
from colony.model.faults import Faults
from colony.model.json import loads
from colony.mutation.facts import Past
from colony.mutation.planner import plan
from tests.fuzz.mutations import WORDS, is_sound
from tests.fuzz.target import Target, encoded
from tests.mutation.test_refusals import DESK
from tests.mutation.world import PLAIN, World, ref
from tests.support.trees import cell, edge, hive

WORLD = World({})


class Sent(Past):
    def __init__(self, bundle):
        self.content = bundle.contents().get


def check(data):
    try:
        bundle = Bundle.from_json(_with_files_as_text(loads(data)))
    except (orjson.JSONDecodeError, Faults):
        return False
    assert all(posixpath.normpath(f"/{path}") == f"/{path}" for path in bundle.files)
    assert Bundle.from_json(loads(orjson.dumps(bundle.to_json()))) == bundle
    return is_sound(plan(WORLD.topology, bundle.mutation(), evolve(WORLD.facts, past=Sent(bundle))))


def _with_files_as_text(document):
    """The seeds hold JSON files as objects, so that a change can reach inside them."""
    files = document.get("files") if isinstance(document, dict) else None
    for path, value in files.items() if isinstance(files, dict) else ():
        if path.endswith(".json") and isinstance(value, dict):
            files[path] = json.dumps(value)
    return document


_PROJECTS = [
    {
        "main/config.json": hive(edge("./a", "./b", "hop.k == '${TOKEN}'")),
        "main/a/config.json": PLAIN,
        "main/a/logo.png": {"base64": "/w=="},
        "main/b/config.json": ref("own", override_params={"": {"size": 2}}),
        "templates/own/template.json": {"name": "own", "version": "1.0.0"},
        "templates/own/config.json": PLAIN,
        "colony.json": {"message_default_ttl": 9},
    },
    {
        "main/config.json": hive(),
        "main/desk/config.json": DESK,
        "main/desk/clerk/config.json": PLAIN,
    },
    {
        "main/config.json": hive(),
        "main/a/config.json": cell("code", {"runner": "python3", "script_file": "a.py"}),
        "main/a/a.py": "print('${A}')",
    },
]
_PATHS = [
    "main/a",
    "main/a/config.json",
    "main/c/d/config.json",
    "main/../x",
    "main/a/seed/t.jsonl",
]
TARGET = Target(
    check,
    encoded(*({"files": files, "commit": "abc"} for files in _PROJECTS)),
    [*WORDS, *_PATHS, "own", "checks.py", "templates/template.json", "moved_from", "script_file"],
)
