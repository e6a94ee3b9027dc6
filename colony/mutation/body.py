"""A mutation's body: its envelope, its limits and its tokens."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import orjson
from attrs import frozen

from colony.model.address import ROOT, Address
from colony.model.faults import Faults, Reader, pointer_to
from colony.model.json import Json, JsonObject
from colony.model.substitution import env_tokens, substitute
from colony.model.violation import Violation
from colony.mutation.facts import Facts
from colony.mutation.operations import OPERATIONS

MAX_BYTES = 16 * 1024 * 1024
MAX_ENTRIES = 20_000

# What goes to disk keeps its env tokens, and template files keep every token.
_LITERAL = {"add_templates": ("files",)}
_FOR_DISK = {
    "add_nodes": ("override_params",),
    "swap_nodes": ("with", "params"),
    "replace_nodes": ("with", "params"),
}


@frozen
class MutationBody:
    scope: Address
    ctx: JsonObject
    diff: dict[str, list[Json]]


def size_faults(document: Json) -> Iterator[Violation]:
    try:
        size = len(orjson.dumps(document))
    except orjson.JSONEncodeError as error:
        yield Violation("schema", "", f"cannot be stored as JSON: {error}")
        return
    if size > MAX_BYTES:
        yield Violation("schema", "", f"a mutation may have at most {MAX_BYTES} bytes")


def read_body(document: Json) -> MutationBody:
    """Raises `Faults`."""
    faults = list(size_faults(document))
    body = Reader({} if faults else document, "", faults)
    if "manifest" in body.raw:
        body.fault("manifest", "a manifest cannot be an entry of another")
    scope, diff = body.get("scope", str, "/"), body.child("diff")
    if not scope.startswith("/"):
        body.fault("scope", "expected an absolute path, like '/shop'")
    for key in diff.raw:
        if key not in OPERATIONS:
            near = _near(key)
            diff.fault(key, f"'{key}' is no operation.{near} The nine: {', '.join(OPERATIONS)}.")
    entries = {key: diff.get(key, list, []) for key in OPERATIONS if key in diff.raw}
    if sum(map(len, entries.values())) > MAX_ENTRIES:
        diff.fault(None, f"a diff may have at most {MAX_ENTRIES} entries")
    ctx = body.get("ctx", dict, {})
    if faults:
        raise Faults(faults)
    return MutationBody(ROOT.resolve(scope), ctx, entries)


def _near(key: str) -> str:
    near = get_close_matches(key, OPERATIONS, n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


def substituted(body: MutationBody, facts: Facts, env_read: set[str]) -> dict[str, list[Json]]:
    """The diff with its tokens resolved, or `Faults`. Notes the variables that went into it."""
    labels: dict[str, str] = defaultdict(facts.new_id)
    faults: list[Violation] = []

    def resolve(value: Json, pointer: str, env: Mapping[str, str] | None) -> Json:
        try:
            return substitute(
                value, env=env, ctx=body.ctx, uuid=labels.__getitem__, pointer=pointer
            )
        except Faults as error:
            faults.extend(error.violations)
            return value

    def walk(value: Json, pointer: str, spared: tuple[str, ...] | None, literal: bool) -> Json:
        """`spared` leads to the member that keeps its env tokens."""
        if spared == ():
            if literal:
                return value
            resolve(value, pointer, facts.env)
            return resolve(value, pointer, None)
        if spared is None or not isinstance(value, dict):
            env_read.update(name for name, _ in env_tokens(value) if facts.env.get(name))
            return resolve(value, pointer, facts.env)
        return {
            key: walk(
                member, pointer_to(pointer, key), spared[1:] if key == spared[0] else None, literal
            )
            for key, member in value.items()
        }

    diff = {}
    for name, entries in body.diff.items():
        spared = _LITERAL.get(name) or _FOR_DISK.get(name)
        diff[name] = [
            walk(entry, f"/diff/{name}/{index}", spared, name in _LITERAL)
            for index, entry in enumerate(entries)
        ]
    if faults:
        raise Faults(faults)
    return diff
