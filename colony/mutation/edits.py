"""Changed configs as people read them: old and new values, and the lines that differ.

Values are shown as they are written, so a `${VAR}` stays a token. A literal secret is hidden.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import unified_diff

from colony.model.json import Json, JsonObject, dumps
from colony.model.node import FILES_DIGEST
from colony.mutation.inverse import is_secret, members_of

MAX_DIFF_BYTES = 256 * 1024
MAX_DIFF_LINES = 5000  # comparing them takes quadratic time at worst
MAX_SHOWN_BYTES = 4 * 1024 * 1024  # beyond that, changes are only named
MAX_COMPARED = 50_000_000  # old lines times new lines, for all the texts of a plan
HIDDEN = "[hidden]"

_ONLY_A_TOKEN = re.compile(r"(\w+ )?\$\{[\w.]+(:-)?\}")
# The password in a URL, and the value of a flag such as `--token=`.
_WITHIN_TEXT = re.compile(
    r"(://[^/:@\s]{0,256}:(?=[^/@\s]{1,256}@)|^--?[\w-]{0,64}(?:key|token|secret|password)=)"
    r"(?!\$\{)[^@\s]+"
)
_UNSHOWN = (("cell", "id"), ("cell", "type"), ("cell", "provenance"), (FILES_DIGEST,))


class Differ:
    """Compares the texts of one plan, until that has cost too much."""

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

    def values(self, sides: JsonObject) -> JsonObject:
        """`old` and `new` as they are, or as a diff if they are texts of several lines."""
        texts = [sides.get(side) or "" for side in ("old", "new")]
        textual = all(isinstance(side, str | None) for side in sides.values())
        if textual and any("\n" in text for text in texts):
            return self.lines(texts[0].encode(), texts[1].encode())
        return sides


def of_members(
    path: str, old: JsonObject, new: JsonObject, veil: Callable[[str, Json], Json], differ: Differ
) -> Iterator[JsonObject]:
    """One entry for each key that differs between two configs. `veil` hides more of a value."""
    was, will = members_of(old), members_of(new)
    for key in {**was, **will}:
        if key in _UNSHOWN or (key in was and key in will and was[key] == will[key]):
            continue
        sides = {
            side: shown(document, key[-1], veil(key[-1], members[key]))
            for side, document, members in (("old", old, was), ("new", new, will))
            if key in members
        }
        kind = key[0] if len(key) > 1 else "config"
        yield _entry(path, kind, ".".join(key), key in was, key in will) | differ.values(sides)


def of_files(
    path: str, files: Mapping[str, tuple[bytes | None, bytes | None]], differ: Differ
) -> Iterator[JsonObject]:
    for name, (old, new) in files.items():
        entry = _entry(path, "file", name, old is not None, new is not None)
        yield entry | differ.lines(old or b"", new or b"")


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
    if isinstance(value, list):  # In a command line, a flag names what follows it.
        flags = (one if isinstance(one, str) and one[:1] == "-" else name for one in value)
        return [shown(document, *pair) for pair in zip((name, *flags), value, strict=False)]
    if not isinstance(value, str) or _ONLY_A_TOKEN.fullmatch(value):
        return value
    # The name alone decides, since a token's fallback is written out too.
    if value and (name == "bearer" or is_secret(document, name, "text")):
        return HIDDEN
    return _WITHIN_TEXT.sub(rf"\1{HIDDEN}", value)


def veiled(value: Json, public: str) -> Json:
    """For a param that its type calls secret: only tokens show, and texts that are in `public`."""
    if isinstance(value, dict):
        return {key: veiled(member, public) for key, member in value.items()}
    if isinstance(value, list):
        return [veiled(member, public) for member in value]
    is_literal = isinstance(value, str) and value and not _ONLY_A_TOKEN.fullmatch(value)
    return HIDDEN if is_literal and dumps(value) not in public else value


def _entry(path: str, kind: str, name: str, was: bool, will: bool) -> JsonObject:
    action = "remove" if not will else "change" if was else "add"
    return {"path": path, "kind": kind, "name": name, "action": action}
