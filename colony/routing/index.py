"""Finding the few edges that can fire among many that test a header for equality or a prefix."""

from collections import Counter
from collections.abc import Sequence

from colony.cel import Expression
from colony.model.json import JsonObject


class _Header:
    def __init__(self, name: str) -> None:
        self.compartment, _, self.key = name.partition(".")
        self.equal: dict[str, list[int]] = {}
        self.starting: dict[str, list[int]] = {}
        self.lengths: list[int] = []
        self.any_prefix: list[int] = []


class EdgeIndex:
    def __init__(self, conditions: Sequence[Expression | None]) -> None:
        self._always: list[int] = []
        headers: dict[str, _Header] = {}
        tested = [(c.equalities, c.prefixes) if c else ({}, {}) for c in conditions]
        # Of the headers that an edge tests, the one with the most values tells edges apart best.
        values = {(name, text) for pair in tested for part in pair for name, text in part.items()}
        variety = Counter(name for name, _ in values)
        for position, (equalities, prefixes) in enumerate(tested):
            if not (equalities or prefixes):
                self._always.append(position)
                continue
            name = max((*equalities, *prefixes), key=variety.__getitem__)
            header = headers.setdefault(name, _Header(name))
            if name in equalities:
                for text in equalities[name]:
                    header.equal.setdefault(text, []).append(position)
            else:
                header.starting.setdefault(prefixes[name], []).append(position)
                header.any_prefix.append(position)
        for header in headers.values():
            header.lengths = sorted({len(prefix) for prefix in header.starting})
        self._headers = list(headers.values())

    def candidates(self, context: JsonObject, hop: JsonObject) -> list[int]:
        """In order, the positions of the edges that may fire, or fail in a way worth a warning."""
        found = self._always.copy()
        for header in self._headers:
            given = hop if header.compartment == "hop" else context
            if isinstance(value := given.get(header.key), str):
                found += header.equal.get(value, ())
                for length in header.lengths:
                    if length <= len(value):
                        found += header.starting.get(value[:length], ())
            elif header.key in given:
                found += header.any_prefix
        found.sort()
        return found
