"""A fuzz target, and the changes to its inputs that a fuzzer of plain bytes would seldom find."""

import json
import time
from collections.abc import Callable

from attrs import frozen

MAX_BYTES = 2048
MAX_CPU_SECONDS = 1
_ODD_VALUES = [None, True, 0, -1, 1.5, 2**63, 1e308, "", ".", "..", "/", "\0", "${", [], {}, [[]]]


@frozen
class Target:
    """`check` raises if a promise is broken, and says whether the parser accepted the input."""

    check: Callable[[bytes], bool]
    seeds: list[bytes]
    words: list[str]

    def timed(self, data):
        """Only a second run that is slow counts: the first may have imported something."""
        for _ in range(2):
            started = time.process_time()
            accepted = self.check(data)
            if time.process_time() - started < MAX_CPU_SECONDS:
                return accepted
        raise AssertionError(f"took more than {MAX_CPU_SECONDS} s")

    def mutated(self, rng, data):
        """One value replaced, on a line that is JSON. Else a word, or part of a seed, put in."""
        lines = data.split(b"\n")
        at = rng.randrange(len(lines))
        prefix = b"data: " if lines[at].startswith(b"data: ") else b""
        try:
            value = json.loads(lines[at].removeprefix(prefix))
            if isinstance(value, dict) and rng.random() < 0.9:
                lines[at] = prefix + json.dumps(self._spoilt(rng, value)).encode()
                return b"\n".join(lines)
        except (ValueError, RecursionError):
            pass
        start, other = rng.randrange(len(data) + 1), rng.choice(self.seeds)
        word = rng.choice(self.words).encode()
        piece = rng.choice([word, word, word * 150, other[rng.randrange(len(other)) :][:40]])
        return data[:start] + piece + data[start + rng.randrange(3) :]

    def _spoilt(self, rng, value):
        places = list(_places(value))
        if not places:
            return value
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        word, copy = rng.choice(self.words), json.loads(json.dumps(other[other_key]))
        new = rng.choice([word, word, copy, rng.choice(_ODD_VALUES)])
        action = rng.random()
        if action < 0.1:
            del holder[key]
        elif action < 0.3 and isinstance(holder, dict):
            holder[rng.choice(self.words)] = new
        elif action < 0.3:
            holder.append(json.loads(json.dumps(holder[key])))
        else:
            holder[key] = new
        return value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def text_of(data):
    return data.decode(errors="replace")


def encoded(*values):
    return [(value if isinstance(value, str) else json.dumps(value)).encode() for value in values]
