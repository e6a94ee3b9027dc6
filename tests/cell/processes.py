"""Watching processes from outside."""

import os

import trio

from colony.process.lineage import start_time

RESTRICTED = {"trust": "restricted", "filesystem": {"runtime": True}}


def alive(pid):
    return start_time(int(pid)) is not None


async def death_of(pid):
    try:
        handle = os.pidfd_open(int(pid))
    except ProcessLookupError:
        return
    try:
        with trio.fail_after(60):
            await trio.lowlevel.wait_readable(handle)
    finally:
        os.close(handle)
