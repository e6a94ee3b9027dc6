"""Noticing that the event loop is stuck, from a thread of its own.

It counts its own ticks rather than seconds. While the whole process is suspended or starved it
does not tick either. The time that the loop's thread waits for a CPU is taken off too, because on
a busy host a thread that mostly sleeps gets its turn long before one that works.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
import trio

from colony.model.settings import Settings

TICKS_TO_TRIP = 10
EXIT_CODE = 1
# The log is written by other threads, which need their turn before the exit.
_LOG_SECONDS = 0.5

log = structlog.get_logger("watchdog")


@contextmanager
def watchdog(
    settings: Settings, progress: Callable[[], int] = int, last_act: Callable[[], object] = int
) -> Iterator[None]:
    """Enter on the Trio thread. While `progress` grows, the loop is busy and not stuck."""
    stop = threading.Event()
    watching = (
        settings,
        progress,
        last_act,
        trio.lowlevel.current_trio_token(),
        threading.current_thread(),
        stop,
    )
    thread = threading.Thread(target=_watch, args=watching, name="watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watch(
    settings: Settings,
    progress: Callable[[], int],
    last_act: Callable[[], object],
    token: trio.lowlevel.TrioToken,
    loop: threading.Thread,
    stop: threading.Event,
) -> None:
    tick = settings.watchdog_threshold * settings.watchdog_period_ms / 1000
    answered, missed, done = threading.Event(), 0, progress()
    starved, tripped = 0.0, False
    answered.set()
    while not stop.wait(tick):
        if answered.is_set():
            answered.clear()
            missed = 0
            token.run_sync_soon(answered.set)
            continue
        before, done = done, progress()
        missed = missed + 1 if done == before else 0
        if missed <= 1:
            starved, tripped = _seconds_starved(loop), False
        elif not tripped and missed - (_seconds_starved(loop) - starved) // tick >= TICKS_TO_TRIP:
            tripped, frame = True, sys._current_frames()[loop.ident or 0]
            frames = "".join(traceback.format_stack(frame, limit=12))
            action = settings.watchdog_on_trip
            log.error("watchdog_tripped", seconds=tick * missed, action=action, frames=frames)
            if action == "exit":
                with suppress(OSError):
                    last_act()
                time.sleep(_LOG_SECONDS)
                # As good as kill -9, which loses nothing. A stuck loop could not drain anyway.
                os._exit(EXIT_CODE)


def _seconds_starved(thread: threading.Thread) -> float:
    """How long it has been ready to run with no CPU free. Only Linux says."""
    try:
        return (
            int(Path(f"/proc/self/task/{thread.native_id}/schedstat").read_text().split()[1]) / 1e9
        )
    except OSError:
        return 0.0
