"""Which of a sender's out-edges fire, and what they do to the headers.

Every regular edge is tried, in order; default edges only if none of those fired. An expression
that fails to evaluate skips its own edge and nothing else.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from attrs import frozen

from colony.cel import CelError, compile_expression
from colony.cel.budget import charge
from colony.model.address import Address
from colony.model.edge import Edge, Modifier
from colony.model.json import MAX_DEPTH, Json, JsonObject, is_storable
from colony.routing.index import EdgeIndex

# Fewer edges are tried sooner than they are looked up.
_WORTH_AN_INDEX = 8

_new = tuple.__new__  # A named tuple's own constructor takes three times as long.

_Rewrite = Callable[[JsonObject, JsonObject, JsonObject], JsonObject]


class Fired(NamedTuple):
    edge: Edge
    context: JsonObject
    hop: JsonObject


@frozen
class Explanation:
    edge: Edge
    fired: bool
    reason: str


class _Compiled(NamedTuple):
    edge: Edge
    test: Callable[[JsonObject, JsonObject], bool] | None
    context: _Rewrite | None
    hop: _Rewrite | None


class OutEdges:
    """Some out-edges of one sender, compiled."""

    __slots__ = ("_phases", "edges")

    def __init__(self, edges: tuple[Edge, ...]) -> None:
        self.edges = edges
        self._phases = [_phase([e for e in edges if e.default is d]) for d in (False, True)]

    def fire(
        self,
        context: JsonObject,
        hop: JsonObject,
        faults: list[tuple[Edge, CelError]],
        *,
        defaults: bool = True,
    ) -> list[Fired]:
        """Appends to `faults` each error but a missing key in a condition, which is routine."""
        fired: list[Fired] = []
        for phase, index in self._phases:
            if index is not None:
                phase = [phase[position] for position in index.candidates(context, hop)]
                charge(len(phase))
            for edge, test, new_context, new_hop in phase:
                try:
                    if test is not None and not test(context, hop):
                        continue
                except CelError as error:
                    if not error.missing_key:
                        faults.append((edge, error))
                    continue
                try:
                    sent = context if new_context is None else new_context(context, context, hop)
                    labels = hop if new_hop is None else new_hop(hop, context, hop)
                    fired.append(_new(Fired, (edge, sent, labels)))
                except CelError as error:
                    faults.append((edge, error))
            if fired or not defaults:
                break
        return fired

    def explain(self, context: JsonObject, hop: JsonObject) -> list[Explanation]:
        (regular, _), (defaults, _) = self._phases
        told = [_judge(compiled, context, hop) for compiled in regular]
        if any(each.fired for each in told):
            reason = "a default edge, and a regular edge fired"
            return told + [Explanation(compiled.edge, False, reason) for compiled in defaults]
        return told + [_judge(compiled, context, hop) for compiled in defaults]


class Exits:
    """One node's out-edges, in the groups that routing chooses among. Each is compiled at need."""

    def __init__(self, address: Address, edges: tuple[Edge, ...]) -> None:
        self.edges = edges
        self.plain = OutEdges(tuple(edge for edge in edges if not edge.call))
        self.has_calls = len(self.plain.edges) < len(edges)
        self._address = address
        self._groups: dict[tuple[bool, bool], OutEdges] = {}

    def group(self, *, call: bool, outward: bool) -> OutEdges:
        """`outward` edges leave the node. The others lead into it, so only a hive has any."""
        if (call, outward) not in self._groups:
            inside = self._address.contains
            self._groups[call, outward] = OutEdges(
                tuple(e for e in self.edges if e.call is call and inside(e.target) is not outward)
            )
        return self._groups[call, outward]

    @cached_property
    def calls(self) -> OutEdges:
        return OutEdges(tuple(edge for edge in self.edges if edge.call))


def _judge(compiled: _Compiled, context: JsonObject, hop: JsonObject) -> Explanation:
    edge, part = compiled.edge, "condition"
    try:
        if compiled.test is not None and not compiled.test(context, hop):
            return Explanation(edge, False, "the condition is false")
        part = "modifier"
        for rewrite in (compiled.context, compiled.hop):
            if rewrite is not None:
                rewrite({}, context, hop)
    except CelError as error:
        return Explanation(edge, False, f"the {part} failed: {error}")
    return Explanation(
        edge, True, "the condition is true" if compiled.test else "it has no condition"
    )


def _phase(edges: list[Edge]) -> tuple[list[_Compiled], EdgeIndex | None]:
    index = None
    if len(edges) >= _WORTH_AN_INDEX:
        texts = (edge.condition for edge in edges)
        index = EdgeIndex([None if text is None else compile_expression(text) for text in texts])
    return list(map(_compile, edges)), index


def _compile(edge: Edge) -> _Compiled:
    modifier = edge.modifier or Modifier()
    return _Compiled(
        edge,
        None if edge.condition is None else compile_expression(edge.condition).test,
        _rewrite(modifier.set_context, modifier.delete_context),
        _rewrite(modifier.set_hop, modifier.delete_hop),
    )


def _rewrite(sets: Sequence[tuple[str, str]], deletes: Sequence[str]) -> _Rewrite | None:
    if not sets and not deletes:
        return None
    values: list[tuple[str, Callable[[JsonObject, JsonObject], Json]]] = [
        (key, compile_expression(text).value) for key, text in sets
    ]

    def rewrite(old: JsonObject, context: JsonObject, hop: JsonObject) -> JsonObject:
        new = old.copy()
        for key, value in values:
            new[key] = result = value(context, hop)
            # In a cycle, a modifier could wrap a header once more each time round.
            if isinstance(result, (dict, list)) and not is_storable(result):
                raise CelError(f"the value for {key} is nested more than {MAX_DEPTH} deep")
        for key in deletes:
            new.pop(key, None)
        return new

    return rewrite
