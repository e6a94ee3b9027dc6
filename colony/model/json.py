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
# Keys count too. A short string costs nearly as much as an array.
MAX_VALUES = 2_000_000

_ORJSON_DEPTH = 254
_CHUNK = 65_536
# Strings are matched too, so that a `//` inside one is left alone.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class TooManyContainers(orjson.JSONDecodeError):
    def __init__(self) -> None:
        most = f"{MAX_CONTAINERS} arrays and objects, and {MAX_VALUES} keys and values"
        super().__init__(f"JSON may hold {most}", "", 0)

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


def loads(content: bytes | bytearray | str) -> Json:
    """Parse JSON from outside. Raises `orjson.JSONDecodeError`, also if it has too many parts."""
    if isinstance(content, bytes | bytearray):
        check_size(content)
        content = content[3:] if content.startswith(b"\xef\xbb\xbf") else content
    elif isinstance(content, str) and len(content) > MAX_CONTAINERS:
        check_size(content.encode(errors="replace"))
    return orjson.loads(content)


def check_size(content: bytes | bytearray) -> None:
    if len(content) > MAX_CONTAINERS and (
        _has_more(content, b"[{", MAX_CONTAINERS) or _has_more(content, b",:", MAX_VALUES)
    ):
        raise TooManyContainers


def _has_more(content: bytes | bytearray, marks: bytes, most: int) -> bool:
    """Whether more than `most` of these bytes stand outside strings."""
    if sum(map(content.count, marks)) <= most:
        return False
    others = bytes(byte for byte in range(256) if byte not in b'"' + marks)
    plain = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, others)
    found, inside = 0, 0
    for start in range(0, len(plain), _CHUNK):
        pieces = bytes(plain[start : start + _CHUNK]).replace(b'""', b"").split(b'"')
        if (found := found + sum(map(len, pieces[inside::2]))) > most:
            return True
        inside ^= (len(pieces) - 1) % 2
    return False


def _containers(content: bytes) -> int:
    return content.count(b"{") + content.count(b"[")
