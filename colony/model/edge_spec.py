"""Edges as they are written, in `params.graph` and in a diff. CEL is not parsed at this layer."""

from collections.abc import Iterator

from attrs import frozen

from colony.model.address import Address
from colony.model.edge import Edge, Modifier
from colony.model.faults import Faults, Reader, pointer_to
from colony.model.json import Json
from colony.model.violation import Violation

MAX_DELAY_MS = 366 * 86_400_000

_EDGE_KEYS = ("from", "to", "condition", "modifier", "default", "lane", "call", "delay_ms")
_MODIFIER_KEYS = ("set_context", "set_hop", "delete_context", "delete_hop", "restore_ttl")


@frozen
class EdgeSpec:
    source: str  # as written: not yet resolved
    target: str
    condition: str | None = None
    modifier: Modifier | None = None
    default: bool = False
    lane: str | None = None
    pointer: str = ""
    call: bool = False
    delay_ms: int = 0

    def at(self, base: Address, edge_id: str) -> Edge:
        source, target = base.resolve(self.source), base.resolve(self.target)
        terms = (self.condition, self.modifier, self.default, self.lane, self.call, self.delay_ms)
        return Edge(edge_id, source, target, *terms)

    def expressions(self) -> Iterator[tuple[str, str]]:
        """The pointer and the text of each CEL expression."""
        if self.condition is not None:
            yield pointer_to(self.pointer, "condition"), self.condition
        if self.modifier:
            for part in ("set_context", "set_hop"):
                for key, text in getattr(self.modifier, part):
                    yield pointer_to(self.pointer, "modifier", part, key), text


def parse_modifier(raw: Json, pointer: str = "") -> Modifier | None:
    """The normal form, which is `None` for one that does nothing. Raises `Faults`."""
    faults: list[Violation] = []
    modifier = _read_modifier(Reader({} if raw is None else raw, pointer, faults, "edge_schema"))
    if faults:
        raise Faults(faults)
    return modifier


def read_edge(entry: Reader, *, closed: bool = True) -> EdgeSpec:
    """Its faults are `schema` for the ends and unknown keys, and `edge_schema` for the rest."""
    if closed:
        entry.only(_EDGE_KEYS)
    source, target = entry.require("from", str), entry.require("to", str)
    terms = Reader(entry.raw, entry.pointer, entry.faults, "edge_schema")
    condition = terms.get("condition", str)
    modifier = _read_modifier(terms.child("modifier"))
    if modifier and modifier.restore_ttl and condition is None:
        terms.fault("modifier", "restore_ttl needs a condition, or a cycle would never end")
    default, lane = terms.get("default", bool, False), terms.get("lane", str)
    call, delay = terms.get("call", bool, False), terms.get("delay_ms", int, 0)
    if not 0 <= delay <= MAX_DELAY_MS:
        terms.fault("delay_ms", f"must be 0 to {MAX_DELAY_MS}, which is a year")
    return EdgeSpec(source, target, condition, modifier, default, lane, entry.pointer, call, delay)


def _read_modifier(block: Reader) -> Modifier | None:
    if not block.raw:
        return None
    block.only(_MODIFIER_KEYS)
    modifier = Modifier(
        _assignments(block.child("set_context")),
        _assignments(block.child("set_hop")),
        block.strings("delete_context"),
        block.strings("delete_hop"),
        block.get("restore_ttl", bool, False),
    )
    return None if modifier == Modifier() else modifier


def _assignments(block: Reader) -> tuple[tuple[str, str], ...]:
    return tuple((key, block.require(key, str)) for key in sorted(block.raw))
