"""Version 7 UUIDs. Ids from one process sort in the order they were made."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from itertools import count

NIL = "00000000-0000-0000-0000-000000000000"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

# Every hop needs an id, so all but the counter is formatted once a millisecond.
_process: str
_counter: Iterator[int]
_stamp: tuple[int, str]


def _seed() -> None:
    global _process, _counter, _stamp
    _process = f"7{secrets.randbits(12):03x}-{0x8000 | secrets.randbits(14):04x}"
    _counter = count(secrets.randbits(46))
    _stamp = (0, "")


_seed()
# Forks would make the same ids, and NATS drops an answer whose id it has seen.
os.register_at_fork(after_in_child=_seed)


def new_id() -> str:
    global _stamp
    now = time.time_ns() // 1_000_000
    if now > _stamp[0]:
        _stamp = (now, f"{now >> 16:08x}-{now & 0xFFFF:04x}-{_process}-")
    return f"{_stamp[1]}{next(_counter):012x}"


def is_uuid(value: object) -> bool:
    return isinstance(value, str) and _UUID.fullmatch(value) is not None
