"""Saying what a good turn is. A function that is marked as a check is left as it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__colony_check__"


@dataclass(frozen=True)
class Call:
    """A tool call that a model made."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # empty if they were no JSON object
    result: str | None = None  # None if the turn ended without one


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What a check is given. A test can build its own."""

    text: str = ""  # what the person said
    answer: str = ""
    calls: Sequence[Call] = ()  # in order, and those of sub-agents too
    history: Sequence[Mapping[str, Any]] = ()  # earlier messages, with `origin`, `type` and `text`
    context: Mapping[str, Any] = field(default_factory=dict)  # such as `channel` and `user_id`
    cost: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class Judge:
    criterion: str
    model: str
    sample: float


def check(function: F, /) -> F:
    """Score each turn with this function, under its name.

    It gives a bool, a number from 0 to 1, or None where it does not apply. An exception is a 0.
    """
    if not callable(function):
        raise TypeError("@check decorates a function that takes a Turn")
    setattr(function, MARK, True)
    return function


def judge(criterion: str, *, model: str, sample: float = 0.1) -> Judge:
    """A check that asks the cell at the path `model` whether `criterion` holds of a turn.

    Its name is that of the variable that it is assigned to. `sample` is the share of live turns
    that it sees. In a rehearsal it sees each turn that changed.
    """
    if not (isinstance(criterion, str) and criterion.strip()):
        raise ValueError("a judge needs a sentence that says what a good turn is")
    if not (isinstance(model, str) and model.startswith("/")):
        raise ValueError("model is the path of a cell, such as '/model'")
    if not 0 <= sample <= 1:
        raise ValueError("sample is a share from 0 to 1")
    return Judge(criterion, model, sample)
