"""What can be said of an edge or an expression without any traffic."""

from collections.abc import Mapping

from colony.cel import CelError, CelSyntaxError, compile_expression
from colony.cel.budget import charge
from colony.model.edge import Edge
from colony.model.edge_spec import EdgeSpec
from colony.model.faults import Faults
from colony.model.json import JsonObject
from colony.model.node import Config
from colony.model.settings import Settings, parse_settings
from colony.model.violation import Violation
from colony.routing.edges import Fired, OutEdges

CHARACTER_STEPS = 4  # what compiling costs, against the budget of a plan


def syntax_faults(spec: EdgeSpec) -> list[Violation]:
    faults = []
    for pointer, text in spec.expressions():
        charge(CHARACTER_STEPS * len(text))
        try:
            compile_expression(text)
        except CelSyntaxError as error:
            faults.append(Violation("edge_schema", pointer, f"not valid CEL: {error}"))
    return faults


def expression_faults(config: Config) -> list[Violation]:
    """Of `cell.order_by` and `cell.approve`. An unknown name would fail for every message."""
    faults = []
    for key, text in (("order_by", config.order_by), ("approve", config.approve)):
        charge(CHARACTER_STEPS * len(text or ""))
        if text is not None and (flaws := _flaws(text)):
            # A flaw quotes a part of the text, which may then be a part of a value from `.env`.
            cause = f": {flaws[0]}" if text == config.document["cell"][key] else ""
            faults.append(Violation("schema", f"/cell/{key}", f"not valid CEL{cause}"))
    return faults


def checked_settings(document: JsonObject) -> Settings:
    """`parse_settings`, which also raises `Faults` for a `budget.per` that could not work."""
    settings = parse_settings(document)
    if per := settings.budget and settings.budget.per:
        if flaws := _flaws(per.by):
            raise Faults([Violation("schema", "/budget/per/by", f"not valid CEL: {flaws[0]}")])
        if per.max_llm_calls is None and per.max_cost is None:
            raise Faults([Violation("schema", "/budget/per", "needs max_llm_calls or max_cost")])
    return settings


def _flaws(text: str) -> list[str]:
    try:
        return list(compile_expression(text).flaws)
    except CelSyntaxError as error:
        return [str(error)]


def route_expression(edge: Edge) -> str | None:
    return dict(edge.modifier.set_hop).get("route") if edge.modifier else None


def stated_lane(edge: Edge) -> str | None:
    """The route that the edge sets whatever the headers are. A computed one is never judged."""
    if (text := route_expression(edge)) is None:
        return None
    try:
        route = compile_expression(text).value({}, {})
    except CelError:
        return None
    return route if isinstance(route, str) else None


def probe(edges: tuple[Edge, ...], hop: JsonObject) -> list[Fired]:
    """Which of one sender's edges the router fires for this hop and an empty context."""
    return OutEdges(edges).fire({}, hop, [])


def may_take(edge: Edge, hop: JsonObject, context: JsonObject | None = None) -> bool:
    """A condition that cannot be evaluated on so little gets the benefit of the doubt."""
    try:
        return edge.condition is None or compile_expression(edge.condition).test(context or {}, hop)
    except CelError:
        return True


def equalities(edge: Edge) -> Mapping[str, frozenset[str]]:
    return {} if edge.condition is None else compile_expression(edge.condition).equalities


def label(edge: Edge) -> str:
    return f"{edge.source} -> {edge.target}"
