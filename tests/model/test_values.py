import subprocess
import sys
import uuid
from typing import Literal

import pytest
from attrs import frozen

from colony.model.address import Address
from colony.model.ids import new_id
from colony.model.json import MAX_DEPTH, is_storable
from colony.model.structure import Invalid, structure


@pytest.mark.parametrize(
    ("path", "expected"),
    [("x", "/a/b/x"), ("", "/a/b"), ("./", "/a/b"), ("../../../x", "/x"), ("//x/./y/", "/x/y")],
)
def test_any_path_resolves(path, expected):
    assert Address("/a/b").resolve(path) == expected


def test_containment_respects_segments():
    assert Address("/a").contains("/a/b")
    assert not Address("/a").contains("/ab")


def test_ids_are_version_7_and_sort_in_the_order_made():
    ids = [new_id() for _ in range(5000)]
    assert ids == sorted(set(ids))
    assert {(uuid.UUID(id_).version, uuid.UUID(id_).variant) for id_ in ids} == {(7, uuid.RFC_4122)}


def test_depth_is_limited_but_width_is_not():
    deep = 1
    for _ in range(MAX_DEPTH):
        deep = [deep]
    assert is_storable(deep)
    assert not is_storable([deep])
    assert is_storable([{"a": []}] * 1000)


@frozen
class Sample:
    count: int = 1
    mode: Literal["a", "b"] = "a"
    names: dict[str, tuple[str, ...]] | None = None


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"count": "s3cret"}, "count: expected an integer, got string"),
        ({"count": True}, "count: expected an integer, got boolean"),
        ({"mode": "s3cret"}, "mode: expected one of 'a', 'b'"),
        ({"names": {"x": ["y", 1]}}, "names.x.1: expected a string, got number"),
        ({"cuont": 1}, "cuont: unknown key. Did you mean 'count'?"),
    ],
)
def test_a_bad_value_is_named_by_key_and_never_quoted(raw, message):
    with pytest.raises(Invalid) as caught:
        structure(Sample, raw, closed=True)
    assert str(caught.value) == message


def test_a_fork_does_not_repeat_its_parents_ids():
    script = "import os, colony.model.ids as i; os.fork(); os.write(1, f'{i.new_id()} '.encode())"
    made = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert len({id_[14:] for id_ in made}) == 2  # All but the time.
