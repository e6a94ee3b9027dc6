"""A difference as people and the console read it: old and new values, and lines that differ."""

from collections.abc import Iterable
from difflib import unified_diff

from colony.model.address import Address
from colony.model.json import Json, JsonObject, dumps
from colony.mutation.deploy.difference import EDGE, FILE, MEMBERS, NODE, TEMPLATE, members
from colony.mutation.deploy.live import Live
from colony.mutation.deploy.source import Source, config_path
from colony.mutation.facts import Key
from colony.mutation.inverse import is_secret

MAX_DIFF_BYTES = 256 * 1024
MAX_DIFF_LINES = 5000  # comparing them takes quadratic time at worst
MAX_SHOWN_BYTES = 4 * 1024 * 1024  # beyond that, changes are only named
MAX_COMPARED = 50_000_000  # old lines times new lines, for all the texts of a plan
HIDDEN = "[hidden]"


class _Differ:
    def __init__(self) -> None:
        self._left = MAX_COMPARED

    def lines(self, old: bytes, new: bytes) -> JsonObject:
        sizes = {"old_bytes": len(old), "new_bytes": len(new)}
        if len(old) + len(new) > 2 * MAX_DIFF_BYTES or b"\0" in old + new:
            return sizes
        try:
            was, will = (text.decode("utf-8-sig").splitlines() for text in (old, new))
        except UnicodeDecodeError:
            return sizes
        if len(was) + len(will) > 2 * MAX_DIFF_LINES or len(was) * len(will) > self._left:
            return sizes
        self._left -= len(was) * len(will)
        return {"diff": list(unified_diff(was, will, lineterm="", n=2))[2:]}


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
    found, room, differ = [], MAX_SHOWN_BYTES, _Differ()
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


def _values(key: Key, source: Source, live: Live, differ: _Differ) -> JsonObject:
    was, will = live.node(Address(key[0])), source.nodes.get(Address(key[0]))
    shown: dict[str, Json] = {}
    for side, document in (("old", was and was.config.document), ("new", will and will.document)):
        if document and key[1:] in (said := members(document)):
            value = said[key[1], key[2]]
            shown[side] = HIDDEN if is_secret(document, key[2], value) else value
    texts = [shown.get(side, "") for side in ("old", "new")]
    if all(isinstance(text, str) for text in texts) and any("\n" in text for text in texts):
        return differ.lines(texts[0].encode(), texts[1].encode())
    return shown


def _contents(key: Key, source: Source, live: Live, stands: bool) -> tuple[bytes, bytes]:
    # A file that no deploy has written may be a cell's data, which an agent may not read.
    readable = live.facts.by_operator or key in live.records
    old = live.content(key) if stands and readable else None
    return old or b"", source.content(key) or b""
