"""A short, seeded run of each target of `make fuzz`, and the inputs on which it once failed."""

import random
from importlib import import_module

import pytest

from tests.fuzz import TARGETS
from tests.fuzz.target import MAX_BYTES


def target(name):
    return import_module(f"tests.fuzz.{name}").TARGET


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_keeps_its_promises_on_damaged_input(name):
    rng, found = random.Random(1), target(name)
    inputs = [found.mutated(rng, rng.choice(found.seeds))[:MAX_BYTES] for _ in range(150)]
    assert {found.check(data) for data in inputs} == {True, False}


@pytest.mark.parametrize(
    ("name", "data", "accepted"),
    [
        ("sse", b'\xef\xbb\xbfdata: {"choices": [{"finish_reason": "stop"}]}\n\n', True),
        ("bundles", b'{"files": {"main/config.json": {"route": "audit"}}}', False),
        ("pages", b"<d{{children}}>", True),
        ("pages", b"</div {{children}}>", True),
        ("pages", b"<</b>script>", True),
    ],
)
def test_an_input_that_once_broke_a_promise(name, data, accepted):
    assert target(name).check(data) is accepted
