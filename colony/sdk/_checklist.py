"""The checks of a module, as a worker serves them. See `colony.process.python.serve`.

A request is a turn. A reply is `{scores, faults}`, each by the name of the check.
"""

import inspect
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from types import ModuleType
from typing import Any

from colony.sdk._check import MARK, Call, Judge, Turn

Reply = dict[str, dict[str, Any]]


class Checklist:
    def __init__(self, module: ModuleType, _: object) -> None:
        self._file = module.__file__
        self._functions: dict[str, Callable[[Turn], Any]] = {}
        self._judges: dict[str, Judge] = {}
        for name, value in list(vars(module).items()):
            if isinstance(value, Judge):
                self._judges[name] = value
            elif inspect.getattr_static(value, MARK, None) is True:
                try:
                    inspect.signature(value).bind(None)
                except TypeError:
                    raise TypeError(f"{name} must take one argument, the turn") from None
                self._functions[name] = value

    def describe(self) -> dict[str, Any]:
        judges = {name: asdict(judge) for name, judge in self._judges.items()}
        return {"functions": list(self._functions), "judges": judges}

    def handle(self, request: Mapping[str, Any]) -> Reply | Awaitable[Reply]:
        calls = [
            Call(call["name"], _mapping(call["arguments"]), call["result"])
            for call in request["calls"]
        ]
        turn = Turn(**{**request, "calls": calls})
        reply: Reply = {"scores": {}, "faults": {}}
        awaited = {}
        for name, function in self._functions.items():
            try:
                if inspect.isawaitable(result := function(turn)):
                    awaited[name] = result
                else:
                    reply["scores"][name] = _score(result)
            except BaseException as error:
                self._fail(reply, name, error)
        return self._finish(reply, awaited) if awaited else reply

    async def _finish(self, reply: Reply, awaited: Mapping[str, Awaitable[Any]]) -> Reply:
        for name, result in awaited.items():
            try:
                reply["scores"][name] = _score(await result)
            except BaseException as error:
                self._fail(reply, name, error)
        return reply

    def _fail(self, reply: Reply, name: str, error: BaseException) -> None:
        """An exception's own text may quote the conversation, and this is logged."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self._file]
        cause = f"raised {type(error).__name__}" + (f" at line {lines[-1]}" if lines else "")
        reply["scores"][name] = 0.0
        reply["faults"][name] = str(error) if isinstance(error, _NoScore) else cause


class _NoScore(Exception):
    pass


def _score(result: Any) -> float | None:
    if result is None:
        return None
    if isinstance(result, int | float) and 0 <= result <= 1:
        return float(result)
    gave = "a number out of range" if isinstance(result, int | float) else type(result).__name__
    raise _NoScore(f"gave {gave}; a check gives a bool, a number from 0 to 1, or None")


def _mapping(arguments: Any) -> Mapping[str, Any]:
    return arguments if isinstance(arguments, dict) else {}
