"""JSON as Colony writes it: compact, with non-ASCII characters left as they are."""

import re
from typing import Any, TypeAlias

import orjson

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

# Well below the 254 levels that orjson writes, which leaves room for any envelope around a value.
MAX_DEPTH = 128
# Two bytes of JSON make an array, and some sixty bytes of memory hold it.
MAX_CONTAINERS = 500_000

_ORJSON_DEPTH = 254
_NO_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[{')
# Strings are matched too, so that a `//` inside one is left alone.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class TooManyContainers(orjson.JSONDecodeError):
    def __init__(self) -> None:
        super().__init__(f"JSON may hold {MAX_CONTAINERS} arrays and objects", "", 0)

    def __str__(self) -> str:
        return self.msg


def dumps(value: Json) -> str:
    return orjson.dumps(value).decode()


def dumps_sorted(value: Json) -> str:
    """The form that cells write into a turn's `text`."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def without_comments(text: str) -> str:
    """Each `//` or `/* */` comment becomes spaces, which keeps the places in errors true."""
    return _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' else re.sub(r"[^\n]", " ", found[0]), text
    )


def type_name(value: Json) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float():
            return "number"
        case str():
            return "string"
        case dict():
            return "object"
        case _:
            return "array"


def is_storable(value: Json) -> bool:
    """Whether `value` is JSON, nested no deeper than `MAX_DEPTH`."""
    try:
        encoded = orjson.dumps(value)
    except TypeError:
        return False
    if _containers(encoded) <= MAX_DEPTH:
        return True
    # orjson's own limit measures the depth, far sooner than a walk in Python would.
    for _ in range(_ORJSON_DEPTH - MAX_DEPTH):
        value = [value]
    try:
        orjson.dumps(value)
    except TypeError:
        return False
    return True


def loads(content: bytes) -> Json:
    """Parse JSON from outside. Raises `orjson.JSONDecodeError`, also if it has too many parts."""
    check_size(content)
    return orjson.loads(content.removeprefix(b"\xef\xbb\xbf"))


def check_size(content: bytes) -> None:
    if _containers(content) > MAX_CONTAINERS:
        # Brackets in a string cost nothing, so count again without the strings.
        plain = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NO_STRUCTURE)
        if _containers(b"".join(plain.replace(b'""', b"").split(b'"')[::2])) > MAX_CONTAINERS:
            raise TooManyContainers


def _containers(content: bytes) -> int:
    return content.count(b"{") + content.count(b"[")
