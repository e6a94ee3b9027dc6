"""Edges. They hold CEL as text; `colony.routing` compiles it."""

from typing import TypeAlias

from attrs import frozen

from colony.model.address import Address
from colony.model.json import JsonObject


@frozen
class Modifier:
    """The `set_` members are (key, expression) pairs sorted by key, so equal means the same."""

    set_context: tuple[tuple[str, str], ...] = ()
    set_hop: tuple[tuple[str, str], ...] = ()
    delete_context: tuple[str, ...] = ()
    delete_hop: tuple[str, ...] = ()
    restore_ttl: bool = False

    def to_json(self) -> JsonObject:
        members = {
            "set_context": dict(self.set_context),
            "set_hop": dict(self.set_hop),
            "delete_context": list(self.delete_context),
            "delete_hop": list(self.delete_hop),
            "restore_ttl": self.restore_ttl,
        }
        return {name: value for name, value in members.items() if value}


EdgeKey: TypeAlias = tuple[Address, Address, str | None, Modifier | None, bool, bool, int]


@frozen
class Edge:
    id: str
    source: Address
    target: Address
    condition: str | None = None
    modifier: Modifier | None = None  # never an empty one
    default: bool = False
    lane: str | None = None
    call: bool = False
    delay_ms: int = 0

    @property
    def key(self) -> EdgeKey:
        """Two edges with one key are the same edge."""
        terms = (self.condition, self.modifier, self.default, self.call, self.delay_ms)
        return (self.source, self.target, *terms)

    def to_json(self) -> JsonObject:
        optional = {
            "condition": self.condition,
            "modifier": self.modifier.to_json() if self.modifier else None,
            "lane": self.lane,
            "call": self.call or None,
            "delay_ms": self.delay_ms or None,
        }
        return {
            "id": self.id,
            "from": self.source,
            "to": self.target,
            "default": self.default,
            **{name: value for name, value in optional.items() if value is not None},
        }
