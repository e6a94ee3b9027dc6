"""Why each out-edge of a node is taken or not. Call edges are chosen first, as in the router."""

from collections.abc import Iterator

from attrs import evolve

from colony.model.address import Address
from colony.model.ids import NIL
from colony.model.json import JsonObject
from colony.model.message import NO_BODY, Body, Message
from colony.routing import Explanation, Router
from colony.routing.answers import is_answer
from colony.routing.edges import OutEdges
from colony.routing.offers import is_request


def explain(
    router: Router, sender: Address, context: JsonObject, hop: JsonObject, body: Body = NO_BODY
) -> list[Explanation]:
    exits, node = router.exits(sender), router.topology.nodes.get(sender)
    groups = {"": exits.calls}
    if node and node.is_hive:
        groups = {
            ", for what comes from outside the hive": exits.group(call=True, outward=False),
            ", for what comes from inside the hive": exits.group(call=True, outward=True),
        }
    if is_answer(Message(NIL, NIL, None, sender, sender, None, 0, context, hop, body, 0)):
        reason = "this is an answer, which returns to its caller and takes no call edge"
        calls = [Explanation(edge, False, reason) for edge in exits.calls.edges]
    else:
        calls = [
            evolve(one, reason=one.reason + side) if one.fired else one
            for side, edges in groups.items()
            for one in _calls(router, edges, context, hop)
        ]
    plain = exits.plain.explain(context, hop)
    if any(one.fired for one in calls):
        reason = "a default edge, and a call edge was taken"
        plain = [Explanation(e.edge, False, reason) if e.edge.default else e for e in plain]
    return calls + plain


def _calls(
    router: Router, edges: OutEdges, context: JsonObject, hop: JsonObject
) -> Iterator[Explanation]:
    serving = [one.edge for one in edges.fire(context, hop, []) if router.offers.serves(*one)]
    models = {"model": "a model", "embeddings": "embeddings"}
    wanted = f"the tool '{hop['tool_name']}'" if "tool_name" in hop else None
    wanted = wanted or models.get(str(hop.get("route")))
    for one in edges.explain(context, hop):
        edge = one.edge
        if not (one.fired and is_request(hop)):
            yield one
        elif edge in serving[:1]:
            yield Explanation(edge, True, f"it offers {wanted}")
        elif edge in serving:
            yield Explanation(edge, False, f"an earlier edge offers {wanted} too")
        elif serving or router.offers.behind(edge):
            yield Explanation(edge, False, f"it does not offer {wanted} for these headers")
        else:
            yield Explanation(edge, True, f"no edge offers {wanted}, and this one names no offers")
