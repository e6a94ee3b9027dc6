"""An asyncio loop in a thread of its own, for a library that runs on nothing else."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

T = TypeVar("T")


class Loop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._token = trio.lowlevel.current_trio_token()

    async def call(self, work: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Cancelling the caller cancels `work`, without waiting for it."""
        done = trio.Event()

        # As a value, because asyncio would log an exception that a cancelled caller never fetched.
        async def run() -> T | Exception:
            try:
                return await work(*arguments)
            except Exception as error:
                return error

        def tell(_: object) -> None:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(done.set)

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        future.add_done_callback(tell)
        try:
            await done.wait()
        except BaseException:
            future.cancel()
            raise
        if isinstance(result := future.result(), Exception):
            raise result
        return result


@asynccontextmanager
async def open_loop() -> AsyncIterator[Loop]:
    """Leaving the block cancels what is still running, and the thread ends by itself."""
    loop, ending = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(ending.wait())

    threading.Thread(target=serve, name="nats", daemon=True).start()
    try:
        yield Loop(loop)
    finally:
        loop.call_soon_threadsafe(ending.set)
