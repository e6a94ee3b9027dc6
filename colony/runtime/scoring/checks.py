"""`checks.py`, in a sandboxed worker that has no network, no secret and no other file."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import structlog
import trio
from attrs import asdict, evolve, field, frozen

from colony.evaluation.judging import Judge, NoScore
from colony.evaluation.recording import Turn
from colony.evaluation.report import ANSWERED
from colony.model.bundle import CHECKS
from colony.model.faults import Faults
from colony.model.structure import Invalid
from colony.model.violation import Violation
from colony.process import Children, Sandbox
from colony.process.children import temporary_folder, to_the_end
from colony.process.python import Program, WorkerError, Workers, prepare
from colony.process.sandbox.profile import Filesystem

TURN_SECONDS = 10

_SERVICE = "colony.sdk._checklist:Checklist"
_SANDBOX = Sandbox("restricted", "deny", Filesystem())


def read_source(root: Path) -> bytes | None:
    """`None` if there is no such file. Blocks. Raises `Invalid`."""
    try:
        return (root / CHECKS).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Invalid("", f"{CHECKS} cannot be read: {error.strerror}") from None


@frozen
class Checks:
    """`run` must be under way for `score` to work."""

    functions: tuple[str, ...] = ()
    judges: Mapping[str, Judge] = field(factory=dict)
    _workers: Workers | None = None

    @classmethod
    async def load(cls, children: Children, source: bytes | None) -> Checks:
        """Raises `Invalid`, with the line."""
        if source is None:
            return cls()
        program, functions, judges = await _prepare(children, source)
        if ANSWERED in (*functions, *judges):
            raise Invalid("", f"{CHECKS}: the name '{ANSWERED}' is taken by the built-in check")
        checks = cls(functions, judges)
        log = structlog.get_logger("checks")
        return evolve(checks, workers=Workers(children, program, {}, log)) if functions else checks

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.functions, *self.judges)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        if self._workers:
            await self._workers.run(task_status=task_status)
        else:
            task_status.started()

    async def score(self, turn: Turn) -> tuple[dict[str, float | None], dict[str, str]]:
        """The scores of the functions, and the fault of each that raised. Raises `NoScore`."""
        if turn.error or not self._workers:
            return dict.fromkeys(self.functions, 0.0), {}
        request = asdict(turn, recurse=False) | {"calls": [asdict(c) for c in turn.calls]}
        del request["error"]
        try:
            reply = await self._workers.ask(request, TURN_SECONDS)
        except WorkerError as error:
            raise NoScore(f"{CHECKS} gave no scores: {error}") from None
        return reply["scores"], reply["faults"]


async def try_checks(children: Children, source: bytes | None) -> None:
    """Raises `Faults` if a deploy brings a `checks.py` that cannot be loaded."""
    try:
        await Checks.load(children, source)
    except Invalid as error:
        raise Faults([Violation("schema", "", str(error))]) from None


async def _prepare(
    children: Children, source: bytes
) -> tuple[Program, tuple[str, ...], dict[str, Judge]]:
    folder = await to_the_end(partial(temporary_folder, children))
    try:
        await to_the_end(partial((folder / CHECKS).write_bytes, source))
        program, found = await prepare(children, folder, _SERVICE, file=CHECKS, sandbox=_SANDBOX)
    finally:
        await to_the_end(partial(shutil.rmtree, folder, ignore_errors=True))
    judges = {name: Judge(**judge) for name, judge in found["judges"].items()}
    return program, tuple(found["functions"]), judges
