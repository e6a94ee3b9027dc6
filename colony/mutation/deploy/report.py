"""A difference as people and the console read it: old and new values, and lines that differ."""

from collections.abc import Iterable

from colony.model.address import Address
from colony.model.json import Json, JsonObject, dumps
from colony.mutation.deploy.difference import EDGE, FILE, MEMBERS, NODE, TEMPLATE, members
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.source import Source, config_path
from colony.mutation.edits import MAX_SHOWN_BYTES, Differ, shown
from colony.mutation.facts import Key


def named(key: Key) -> str:
    subject, kind, name = key
    if kind == EDGE:
        return f"the edge {subject} -> {name.partition(' ')[2]}"
    if kind == TEMPLATE:
        return f"{name} of the template {subject}"
    if kind == NODE:
        return f"the node {subject}"
    return f"{_label(key)} of {subject}" if subject else name


def file_of(key: Key, source: Source) -> str:
    """Where the source says it, or would."""
    subject, kind, name = key
    if kind == TEMPLATE:
        return source.template_folders.get(subject, f"templates/{subject}/") + name
    if not subject:
        return name
    address = source.edges[key].hive if key in source.edges else Address(subject)
    if kind == FILE:
        return f"main{address.resolve(name)}"
    return source.nodes[address].file if address in source.nodes else config_path(address)


def key_of(key: Key, source: Source) -> str:
    """Its place in that file, to put before a message."""
    if key in source.edges:
        return f"params.graph.edges[{source.edges[key].index}]: "
    return f"{_label(key)}: " if key[1] in MEMBERS else ""


def _label(key: Key) -> str:
    _, kind, name = key
    return f"{kind}.{name}" if kind in ("cell", "params") else name or kind


def _summarized(keys: Iterable[Key]) -> list[Key]:
    """A node that comes or goes stands for all its keys."""
    keys = list(keys)
    whole = {subject for subject, kind, _ in keys if kind == NODE}
    return [key for key in keys if key[0] not in whole or key[1] in (NODE, EDGE)]


def drift(keys: Iterable[Key], new: dict[Key, str], state: dict[Key, str]) -> list[JsonObject]:
    """Names only."""
    found = []
    for key in _summarized(keys):
        action = "removed" if key not in state else "changed" if key in new else "added"
        found.append({"path": key[0], "kind": key[1], "action": action, "what": named(key)})
    return found


def changes(
    keys: Iterable[Key], source: Source, live: Live, new: dict[Key, str], state: dict[Key, str]
) -> list[JsonObject]:
    """Edges are left out, since a plan lists them. So are the keys of a node that is removed."""
    found, room, differ = [], MAX_SHOWN_BYTES, Differ()
    for key in keys:
        subject, kind, _ = key
        node = (subject, NODE, "")
        if kind == EDGE or (kind != NODE and node in state and node not in new):
            continue
        action = "remove" if key not in new else "change" if key in state else "add"
        entry = {"path": subject, "kind": kind, "name": _label(key), "action": action}
        if room > 0 and kind in MEMBERS:
            entry |= _values(key, source, live, differ)
        elif room > 0 and kind in (FILE, TEMPLATE):
            entry |= differ.lines(*_contents(key, source, live, key in state))
        room -= len(dumps(entry))
        found.append(entry)
    return found


def _values(key: Key, source: Source, live: Live, differ: Differ) -> JsonObject:
    was, will = live.node(Address(key[0])), source.nodes.get(Address(key[0]))
    sides: dict[str, Json] = {}
    for side, document in (("old", was and was.config.document), ("new", will and will.document)):
        if document and key[1:] in (said := members(document)):
            sides[side] = shown(document, key[2], said[key[1], key[2]])
    return differ.values(sides)


def _contents(key: Key, source: Source, live: Live, stands: bool) -> tuple[bytes, bytes]:
    # A file that no deploy has written may be a cell's data, which an agent may not read.
    readable = live.facts.by_operator or key in live.records
    old = live.content(key) if stands and readable else None
    return old or b"", source.content(key) or b""
