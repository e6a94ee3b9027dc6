"""CEL: a value or a declared error, the value of the C++ reference, and shortcuts that agree."""

import json
import random

from colony.cel import CelError, CelSyntaxError
from colony.cel.expression import _compile
from tests.cel.generators import FORMS, edge_condition, expression
from tests.cel.test_differential import ERROR, ours, theirs
from tests.fuzz.target import Target, encoded, text_of

CONTEXT = {"i": -5, "s": "b", "x": None}
HOP = {"i": 3, "d": 0.5, "b": True, "s": "a", "l": [1, 2.0], "m": {"k": 1}, "x": "ab"}


def check(data):
    text = text_of(data)
    try:
        compiled = _compile(text)
    except CelSyntaxError as error:
        assert "column " in str(error) and "\n" not in str(error)
        return False
    try:
        value = json.dumps(compiled.value(CONTEXT, HOP), sort_keys=True, allow_nan=False)
    except CelError:
        value = ERROR
    assert ours(compiled.test, CONTEXT, HOP) == (value if value in ("true", "false") else ERROR)
    if value == "true":  # The router's index skips an edge on the strength of these two.
        headers = {f"context.{k}": v for k, v in CONTEXT.items()}
        headers |= {f"hop.{k}": v for k, v in HOP.items()}
        assert all(headers[name] in among for name, among in compiled.equalities.items())
        assert all(headers[name].startswith(start) for name, start in compiled.prefixes.items())
    if value != ERROR:
        expected = _reference(text)
        assert expected == ERROR or "opaque" in expected or value == expected, (value, expected)
    return True


def _reference(text):
    try:
        return theirs(text, CONTEXT, HOP)
    except (RuntimeError, TypeError, ValueError, OverflowError):  # It has limits of its own.
        return ERROR


_rng = random.Random(1)
TARGET = Target(
    check,
    encoded(
        *(expression(_rng, kind, 2) for kind in [*FORMS] * 3),
        *(edge_condition(_rng, 2) for _ in range(8)),
        r"hop.x.startsWith('a') && r'\d' + '''\x41\101\u00e9''' != hop.`s` // why",
    ),
    [
        *"()[]{}.,:?!-+*/%<>'\"`\\\n 01eu",
        *["&&", "||", "==", " in ", "hop.s", "has(", ".map(v,", ".all(v,", "null", "0x", "b'"],
    ],
)
