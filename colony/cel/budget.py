"""A limit on what many evaluations may cost together, such as all those of one emission."""

import math
import threading


class BudgetSpent(Exception):
    """No `CelError`, since that would skip one edge and go on to the next."""


class _Meter(threading.local):
    spent = 0  # steps, since this thread began
    limit = math.inf


meter = _Meter()


def charge(steps: int) -> None:
    meter.spent = spent = meter.spent + steps
    if spent > meter.limit:
        raise BudgetSpent


class StepBudget:
    """Inside the block, evaluations on this thread raise `BudgetSpent` once past `steps`.

    Budgets nest. Do not await inside one, or it would be charged for other tasks.
    """

    __slots__ = ("_outer", "_own", "_steps")

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def __enter__(self) -> "StepBudget":
        self._outer, self._own = meter.limit, meter.spent + self._steps
        meter.limit = min(self._outer, self._own)
        return self

    def __exit__(self, *_: object) -> None:
        meter.limit = self._outer

    @property
    def spent(self) -> bool:
        return meter.spent > self._own
