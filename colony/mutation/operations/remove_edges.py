"""remove_edges: drop every edge that fits a pattern. An omitted term fits anything."""

from typing import ClassVar, Self

from attrs import frozen

from colony.model.edge import Edge, Modifier
from colony.model.faults import Reader
from colony.model.json import JsonObject, dumps
from colony.mutation.draft import Draft
from colony.mutation.findings import Stage
from colony.mutation.graph import between, is_endpoint
from colony.mutation.names import no_node
from colony.mutation.operations.grammar import member
from colony.mutation.plan import PlanWarning


@frozen
class RemoveEdges:
    grammar: ClassVar[Stage] = Stage.MATCHES

    source: str
    target: str
    condition: str | None
    modifier: JsonObject | None
    default: bool | None
    call: bool | None
    delay_ms: int | None

    @classmethod
    def read(cls, entry: Reader) -> Self:
        match = member(entry, "match")
        return cls(
            match.require("from", str),
            match.require("to", str),
            match.get("condition", str),
            match.get("modifier", dict),
            match.get("default", bool),
            match.get("call", bool),
            match.get("delay_ms", int),
        )

    def apply(self, draft: Draft) -> None:
        source, target = draft.scope.resolve(self.source), draft.scope.resolve(self.target)
        standing = list(filter(self._fits, between(draft.before, source, target)))
        if not standing:
            draft.refuse(Stage.MATCHES, "match_no_hit", *self._why_none(draft))
        if any(edge.id in draft.redirected for edge in standing):
            message = (
                f"{source} -> {target} has followed a swap or move of this diff, and stays. "
                "Remove it in an earlier entry of a manifest."
            )
            draft.warnings.append(PlanWarning("edge_not_removed", message))
        draft.drop_edges(list(filter(self._fits, draft.graph.edges_between(source, target))))
        draft.addressed.update((source, target))

    def _fits(self, edge: Edge) -> bool:
        modifier = self.modifier and {key: value for key, value in self.modifier.items() if value}
        return (
            self.condition in (None, edge.condition)
            and self.default in (None, edge.default)
            and self.call in (None, edge.call)
            and self.delay_ms in (None, edge.delay_ms)
            and modifier in (None, (edge.modifier or Modifier()).to_json())
        )

    def _why_none(self, draft: Draft) -> tuple[str, str]:
        source, target = draft.scope.resolve(self.source), draft.scope.resolve(self.target)
        for key, end in (("from", source), ("to", target)):
            if not is_endpoint(draft.before, end):
                return f"match/{key}", no_node(draft.before, draft.scope, end)
        if standing := between(draft.before, source, target):
            terms = ("condition", "modifier", "default", "call", "delay_ms")
            listed = [{k: v for k, v in e.to_json().items() if k in terms} for e in standing[:5]]
            return "match", f"no edge {source} -> {target} has these terms. It has {dumps(listed)}"
        turned = " There is one the other way." if between(draft.before, target, source) else ""
        return "match", f"no edge {source} -> {target}.{turned}"
