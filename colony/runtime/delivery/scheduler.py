"""Which message of a cell may start next. Messages and keys are only numbers here.

Messages with one key run one at a time, in order. At most one of them is *ready*, and the others
follow it. When it finishes, the next goes to the back of the ready line, so keys take turns and a
long backlog under one key costs the others nothing. A message without a key is ready at once.

A message that waits for a retry has left the mailbox, and *holds* its key until it is back. A held
key takes eight bytes.

A *barrier* starts after all that came before it, and before all that comes after it.
"""

from array import array
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeAlias

Key: TypeAlias = int | None


class Scheduler:
    def __init__(self) -> None:
        self.ready: deque[tuple[int, Key]] = deque()
        self._busy: set[int] = set()  # the keys of the messages that are ready or running
        self._held = array("q")  # sorted
        self._followers: dict[int, deque[int]] = {}
        self._following = 0
        self._blocked: deque[tuple[int, Key, bool]] = deque()  # from a barrier on
        self._sealed = False  # a barrier is ready or follows, so nothing more may join

    @property
    def waiting(self) -> int:
        """How many cannot start yet."""
        return self._following + len(self._blocked)

    @property
    def empty(self) -> bool:
        return not (self.ready or self._busy or self._held or self.waiting)

    def has_backlog(self, key: int) -> bool:
        return key in self._followers

    def add(self, seq: int, key: Key, *, barrier: bool = False) -> None:
        """Call in the order of arrival."""
        self._blocked.append((seq, key, barrier))
        self._unblock()

    def resume(self, seq: int, key: Key) -> None:
        """A message that has started before takes its place in its key's order again."""
        if key is None or not (key in self._busy or self._is_held(key)):
            self._make_ready(seq, key)
        else:
            insort(self._followers.setdefault(key, deque()), seq)
            self._following += 1

    def start(self) -> tuple[int, Key]:
        started = self.ready.popleft()
        self._unblock()
        return started

    def put_back(self, seq: int, key: Key) -> None:
        """A running message is to start again, ahead of all others."""
        self.ready.appendleft((seq, key))

    def finish(self, key: int, *, hold: bool = False) -> None:
        self._busy.discard(key)
        if hold:
            insort(self._held, key)
        else:
            self._promote(key)

    def hold(self, keys: Iterable[int]) -> None:
        self._held = array("q", sorted((*self._held, *keys)))

    def release(self, key: int, returning: int | None = None) -> None:
        """End a hold. The message that held the key goes first, if it is `returning`."""
        if self._is_held(key):
            del self._held[bisect_left(self._held, key)]
        if returning is None:
            self._promote(key)
        else:
            self.resume(returning, key)

    def upcoming(self, limit: int) -> Iterator[int]:
        """The messages that are likely to start next."""
        for seq, key in islice(self.ready, limit):
            yield seq
            if key is not None:
                yield from islice(self._followers.get(key, ()), limit // len(self.ready))

    def forget_unstarted(self) -> None:
        """Keep only what is running and what is held."""
        self._busy.difference_update(key for _, key in self.ready)
        self.ready.clear()
        self._followers.clear()
        self._blocked.clear()
        self._following, self._sealed = 0, False

    def absorb(self, other: "Scheduler") -> None:
        """Take over the running and held keys of another, which has nothing unstarted."""
        self._busy |= other._busy
        self.hold(other._held)

    def _is_held(self, key: int) -> bool:
        index = bisect_left(self._held, key)
        return index < len(self._held) and self._held[index] == key

    def _make_ready(self, seq: int, key: Key) -> None:
        self.ready.append((seq, key))
        if key is not None:
            self._busy.add(key)

    def _promote(self, key: int) -> None:
        if key in self._followers and not (key in self._busy or self._is_held(key)):
            self._make_ready(self._followers[key].popleft(), key)
            self._following -= 1
            if not self._followers[key]:
                del self._followers[key]

    def _unblock(self) -> None:
        while self._blocked:
            seq, key, barrier = self._blocked[0]
            if (barrier or self._sealed) and (self.ready or self._following):
                return
            self._blocked.popleft()
            self._sealed = barrier
            if key is not None and key in self._followers:
                self._followers[key].append(seq)
                self._following += 1
            else:
                self.resume(seq, key)
        self._sealed = self._sealed and bool(self.ready or self._following)
