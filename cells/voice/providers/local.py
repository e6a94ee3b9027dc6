"""Models that run in this process: loaded at first use, shared by all calls, off the Trio thread.

Their packages are an extra, and slow to import, so only a worker thread imports them.
"""

import atexit
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import trio

from cells.voice.providers.base import ProviderError
from colony.cell import Invalid
from colony.toolkit.http import describe

T = TypeVar("T")

_EXIT_SECONDS = 10

_limiters = trio.lowlevel.RunVar[dict[str, trio.CapacityLimiter]]("models")
_under_way: set[threading.Event] = set()


def require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise Invalid("provider", "needs an extra: run pip install '.[voice]' in Colony's folder")


def on_disk(name: str, directory: Path) -> Path | None:
    """Where `name` points, if it is written as a path and not as a name on the hub."""
    return directory.absolute() / Path(name).expanduser() if name[:1] in "./~" else None


def shared(load: Callable[[str], Any]) -> Callable[[str], Any]:
    """Load each model once, however many threads ask for it."""
    lock, cached = threading.Lock(), cache(load)

    def get(source: str) -> Any:
        with lock:
            return cached(source)

    return get


async def compute(provider: str, work: Callable[[], T]) -> T:
    """One piece of work at a time for each provider, as a model already uses every core.

    Work that is cancelled runs to its end unheeded.
    """
    try:
        limiters = _limiters.get()
    except LookupError:
        _limiters.set(limiters := {})
    limiter = limiters.setdefault(provider, trio.CapacityLimiter(1))
    try:
        return await trio.to_thread.run_sync(
            _tracked, work, abandon_on_cancel=True, limiter=limiter
        )
    except ProviderError:
        raise
    except Exception as error:  # The hub and both engines each raise errors of their own.
        raise ProviderError(f"{provider}: {describe(error)}") from None


def _tracked(work: Callable[[], T]) -> T:
    _under_way.add(finished := threading.Event())
    try:
        return work()
    finally:
        _under_way.discard(finished)
        finished.set()


@atexit.register
def _await_abandoned_work() -> None:
    """An engine that returns while Python is shutting down aborts the process."""
    for finished in _under_way.copy():
        finished.wait(_EXIT_SECONDS)
