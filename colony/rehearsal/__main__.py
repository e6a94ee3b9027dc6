"""Runs one rehearsal for the daemon that started this process."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import structlog
import trio

from colony.rehearsal.link import Link, Stop
from colony.rehearsal.run import rehearse
from colony.runtime.core.faults import first_cause
from colony.runtime.rehearsing.job import Job

NICENESS = 10


async def _main(link: Link) -> None:
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:

            async def listen() -> None:
                await link.listen()
                nursery.cancel_scope.cancel()

            async def work() -> None:
                try:
                    await link.say(report=await rehearse(job, folder, link))
                except Exception as error:
                    cause = first_cause(error)
                    said = str(cause) if isinstance(cause, Stop) else type(cause).__name__
                    await link.say(fault=said)

            folder = Path(await link.first())
            job = Job.read(folder)
            sys.path[:] = job.import_path
            nursery.start_soon(listen)
            nursery.start_soon(work)
            await anext(signals)
            nursery.cancel_scope.cancel()


def main() -> None:
    # Whatever a cell type prints must not reach the frames, nor a cell's log the daemon's.
    link = Link(os.dup(0), os.dup(1))
    os.dup2(2, 1)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory(), processors=[_drop])
    os.nice(NICENESS)
    # Linux may share the CPU among sessions first, and this process has one to itself.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(NICENESS))
    trio.run(_main, link)


def _drop(*_: object) -> str:
    raise structlog.DropEvent


if __name__ == "__main__":
    main()
