"""The three-way difference between the last deployed source, the new one and the live colony.

Each is a `State`: a flat map from the things that can change on their own to a digest of each.

| new source     | live colony    | result                                          |
|----------------|----------------|-------------------------------------------------|
| like the live  | anything       | nothing to do                                   |
| changed        | as deployed    | a change                                        |
| as deployed    | changed        | drift: it stays, and is listed                  |
| changed        | changed        | a conflict                                      |

A node is more than its keys. So it is also a conflict to delete a node that has drifted, or to
change one that has left the colony. Under `prune`, all that differs from the source is a change.
"""

import hashlib
from collections.abc import Mapping

import orjson
from attrs import frozen

from colony.model.address import Address
from colony.model.bundle import sha256
from colony.model.edge import Edge
from colony.model.json import Json, JsonObject
from colony.model.node import FILES_DIGEST, HIVE
from colony.mutation.facts import Key
from colony.mutation.names import lineage

State = dict[Key, str]

# | subject     | kind                  | name                                  |
# |-------------|-----------------------|---------------------------------------|
# | an address  | node, dormant         |                                       |
# | an address  | cell, params, config  | a key of that block, or of the top    |
# | an address  | file                  | a path in the node's folder           |
# | the sender  | edge                  | a digest of its terms, and its target |
# | name@1.0.0  | template              | a path in the template                |
# | nothing     | file                  | colony.json or checks.py              |
NODE, DORMANT, FILE, EDGE, TEMPLATE = "node", "dormant", "file", "edge", "template"
MEMBERS = ("cell", "params", "config")

# Kept beside the deployed state, and no part of it.
OFF = "off"  # a node whose folder was deleted; the value lists the files that it had
ID = "id"  # of the node that stood at an address, since a mutation may put another there
WRITTEN = "written"  # a text with an env token that an edge has had, for an export to write again
SOURCE: Key = ("", "source", "")  # the id of the bundle
SERVED: Key = ("", "served", "")  # the id of the bundle that `serve` last deployed
RECORDS = (OFF, ID, WRITTEN, SOURCE[1], SERVED[1])

_NO_MEMBERS = {
    "cell": ("id", "moved_from"),
    "config": ("cell", "params", "$schema", "birth", FILES_DIGEST),
}


@frozen
class Difference:
    changes: tuple[Key, ...]
    drift: tuple[Key, ...]
    conflicts: tuple[Key, ...]


def difference(
    base: Mapping[Key, str], new: Mapping[Key, str], live: Mapping[Key, str], *, prune: bool = False
) -> Difference:
    differing = sorted({key for key, _ in new.items() ^ live.items()})
    if prune:
        return Difference(tuple(differing), (), ())
    changes, drift, conflicts = list[Key](), list[Key](), list[Key]()

    def deleted(address: str) -> bool:
        key = (address, NODE, "")
        return key in base and key in live and key not in new

    for key in differing:
        node = (key[0], NODE, "")
        if base.get(key) == new.get(key):
            doomed = key in live and any(deleted(up) for at in ends(key) for up in lineage(at))
            (conflicts if doomed else drift).append(key)
        elif base.get(key) == live.get(key):
            left = key in new and node in base and node in new and node not in live
            (conflicts if left else changes).append(key)
        else:
            conflicts.append(key)
    return Difference(tuple(changes), tuple(drift), tuple(conflicts))


def ends(key: Key) -> list[Address]:
    """The addresses that a key is about."""
    subject, kind, name = key
    found = [Address(subject)] if subject.startswith("/") else []
    return [*found, Address(name.partition(" ")[2])] if kind == EDGE else found


def rebased(key: Key, old: Address, new: Address) -> Key:
    def moved(text: str) -> str:
        inside = text.startswith("/") and old.contains(text)
        return Address(text).rebase(old, new) if inside else text

    subject, kind, name = key
    if kind == EDGE:
        terms, _, target = name.partition(" ")
        name = f"{terms} {moved(target)}"
    return (moved(subject), kind, name)


def members(document: JsonObject) -> dict[tuple[str, str], Json]:
    """What a config says, without what belongs to one colony or one moment, and without edges."""
    found = {}
    cell, params = document.get("cell"), document.get("params")
    for kind, block in (("cell", cell), ("params", params), ("config", document)):
        for name, value in block.items() if isinstance(block, dict) else ():
            if name not in _NO_MEMBERS.get(kind, ()):
                found[kind, name] = value
    if found.get(("cell", "type")) == HIVE:
        found.pop(("params", "graph"), None)
    if isinstance(stamp := found.get(("cell", "provenance")), dict):
        found["cell", "provenance"] = {k: v for k, v in stamp.items() if k != "instantiated_at"}
    return found


def node_state(
    address: Address, document: JsonObject, files: Mapping[str, bytes], *, dormant: bool
) -> State:
    state: State = {(address, *key): short(value) for key, value in members(document).items()}
    state[address, NODE, ""] = ""
    for name, content in files.items():
        state[address, FILE, name] = sha256(content)
    if dormant:
        state[address, DORMANT, ""] = ""
    return state


def edge_key(edge: Edge) -> Key:
    modifier = edge.modifier and edge.modifier.to_json()
    terms = short([edge.condition, modifier, edge.default, edge.call, edge.delay_ms])
    return (edge.source, EDGE, f"{terms} {edge.target}")


def short(value: Json) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
