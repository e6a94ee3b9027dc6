"""Changed configs as people read them: old and new values, and the lines that differ.

Values are shown as they are written, so a `${VAR}` stays a token. A literal secret is hidden.
"""

from collections.abc import Iterable, Iterator, Mapping
from difflib import unified_diff

from colony.model.json import Json, JsonObject, dumps
from colony.model.node import FILES_DIGEST
from colony.mutation.inverse import is_secret, members_of

MAX_DIFF_BYTES = 256 * 1024
MAX_DIFF_LINES = 5000  # comparing them takes quadratic time at worst
MAX_SHOWN_BYTES = 4 * 1024 * 1024  # beyond that, changes are only named
HIDDEN = "[hidden]"

_UNSHOWN = (("cell", "id"), ("cell", "type"), ("cell", "provenance"), (FILES_DIGEST,))


def of_members(path: str, old: JsonObject, new: JsonObject) -> Iterator[JsonObject]:
    """One entry for each key that differs between two configs. A new node's `old` is empty."""
    was, will = members_of(old), members_of(new)
    for key in {**was, **will}:
        if key in _UNSHOWN or (key in was and key in will and was[key] == will[key]):
            continue
        sides = {
            side: shown(document, key[-1], members[key])
            for side, document, members in (("old", old, was), ("new", new, will))
            if key in members
        }
        kind = key[0] if len(key) > 1 else "config"
        yield _entry(path, kind, ".".join(key), key in was, key in will) | values(sides)


def of_files(
    path: str, files: Mapping[str, tuple[bytes | None, bytes | None]]
) -> Iterator[JsonObject]:
    for name, (old, new) in files.items():
        entry = _entry(path, "file", name, old is not None, new is not None)
        yield entry | lines(old or b"", new or b"")


def bounded(entries: Iterable[JsonObject]) -> Iterator[JsonObject]:
    room = MAX_SHOWN_BYTES
    for entry in entries:
        yield entry if room > 0 else named_only(entry)
        room -= len(dumps(entry))


def named_only(entry: JsonObject) -> JsonObject:
    return {key: entry[key] for key in ("path", "kind", "name", "action")}


def shown(document: JsonObject, name: str, value: Json) -> Json:
    """A member of this config, with `HIDDEN` in place of each secret that is written out."""
    if isinstance(value, dict):
        return {key: shown(document, key, member) for key, member in value.items()}
    return HIDDEN if is_secret(document, name, value) else value


def values(sides: JsonObject) -> JsonObject:
    """`old` and `new` as they are, or as a diff if they are texts of several lines."""
    texts = [sides.get(side) or "" for side in ("old", "new")]
    textual = all(isinstance(side, str | None) for side in sides.values())
    if textual and any("\n" in text for text in texts):
        return lines(texts[0].encode(), texts[1].encode())
    return sides


def lines(old: bytes, new: bytes) -> JsonObject:
    sizes = {"old_bytes": len(old), "new_bytes": len(new)}
    both = old + new
    if len(both) > 2 * MAX_DIFF_BYTES or b"\0" in both or both.count(b"\n") > 2 * MAX_DIFF_LINES:
        return sizes
    try:
        was, will = (text.decode("utf-8-sig").splitlines() for text in (old, new))
    except UnicodeDecodeError:
        return sizes
    return {"diff": list(unified_diff(was, will, lineterm="", n=2))[2:]}


def _entry(path: str, kind: str, name: str, was: bool, will: bool) -> JsonObject:
    action = "remove" if not will else "change" if was else "add"
    return {"path": path, "kind": kind, "name": name, "action": action}
