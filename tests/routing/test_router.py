import itertools

import pytest
from attrs import evolve

from colony.model.address import Address
from colony.model.boundary import Boundary, Lane
from colony.model.edge import Edge, Modifier
from colony.model.message import EXTERNAL, Body, Message
from colony.model.node import Config, Node
from colony.model.settings import Settings
from colony.model.topology import Topology
from colony.routing import Router

NUMBERS = itertools.count()


def node(address, kind="code", active=True, **boundary):
    return Node(Address(address), address, Config(kind, boundary=Boundary(**boundary)), active)


def edge(source, target, condition=None, default=False, **modifier):
    sets = {k: tuple(v.items()) if isinstance(v, dict) else v for k, v in modifier.items()}
    return Edge(
        str(next(NUMBERS)), Address(source), Address(target), condition,
        Modifier(**sets) if sets else None, default,
    )  # fmt: skip


def router(*parts, bridged=False, **settings):
    nodes = [node("/", "hive"), *(node(f"/{name}") for name in "abc")]
    topology = Topology().changed(
        put=nodes + [part for part in parts if isinstance(part, Node)],
        add_edges=[part for part in parts if isinstance(part, Edge)],
    )
    return Router(topology, Settings(**settings), bridged=bridged)


def outside(target, **fields):
    message = Message("m", "m", None, EXTERNAL, Address(target), None, 64, {}, {}, Body.of({}), 0)
    return message._replace(**fields)


def emission(**fields):
    return outside("/a", sender="/a", reply_to=Address("/a"), parent_id="p")._replace(**fields)


def arrivals(routed):
    return [message.target for message, _ in routed.hops]


def deaths(routed):
    return [dead.cause for dead in routed.dead]


def test_every_matching_edge_fires_in_order_and_shares_the_body():
    sent = emission(hop={"n": 1})
    routed = router(
        edge("/a", "/c"), edge("/a", "/b", "hop.n == 1"), edge("/a", "/a", "false")
    ).emit(sent)
    assert arrivals(routed) == ["/c", "/b"]
    assert len({message.id for message, _ in routed.hops}) == 2
    assert all(m.body is sent.body and m.parent_id == "p" and m.ttl == 63 for m, _ in routed.hops)


@pytest.mark.parametrize(("hop", "expected"), [({"n": 1}, ["/b"]), ({}, ["/c", "/a"])])
def test_default_edges_fire_only_when_no_regular_edge_did(hop, expected):
    edges = (
        edge("/a", "/c", default=True),
        edge("/a", "/b", "hop.n == 1"),
        edge("/a", "/a", default=True),
    )
    assert arrivals(router(*edges).emit(emission(hop=hop))) == expected


def test_modifier_reads_the_old_headers_and_a_delete_wins():
    swap = edge(
        "/a", "/b", set_hop={"x": "context.x", "gone": "1"}, set_context={"x": "hop.x"},
        delete_hop=("gone", "absent"),
    )  # fmt: skip
    sent = emission(hop={"x": "h"}, context={"x": "c"})
    [(message, _)] = router(swap).emit(sent).hops
    assert (message.hop, message.context) == ({"x": "c"}, {"x": "h"})
    assert (sent.hop, sent.context) == ({"x": "h"}, {"x": "c"})


def test_failing_expression_skips_its_edge_alone():
    edges = (
        edge("/a", "/b", set_hop={"x": "hop.absent"}),
        edge("/a", "/b", "1"),
        edge("/a", "/c", default=True),
    )
    routed = router(*edges).emit(emission())
    assert (arrivals(routed), deaths(routed), len(routed.faults)) == (["/c"], [], 2)


def test_nothing_falls_back_to_the_nominal_target():
    routed = router().emit(emission(target=Address("/b")))
    assert (arrivals(routed), deaths(routed)) == ([], ["no_route"])


def test_each_transit_costs_one_ttl_and_keeps_reply_to():
    routes = router(node("/h", "hive"), node("/h/x"), edge("/a", "/h"), edge("/h", "/h/x"))
    (transit, _), (last, _) = routes.emit(emission()).hops
    assert (transit.ttl, last.ttl) == (63, 62)
    assert (last.sender, last.reply_to, last.parent_id) == ("/h", "/a", transit.id)


@pytest.mark.parametrize("bridged", [False, True])
def test_root_without_a_route_is_the_bridge_or_a_dead_letter(bridged):
    routed = router(bridged=bridged).admit(outside("/"))
    assert (len(routed.outputs), deaths(routed)) == ((1, []) if bridged else (0, ["hive_no_route"]))


def test_expired_ttl_is_a_dead_letter_and_on_request_a_notice():
    sent = emission(ttl=0, context={"chat": 1})
    assert arrivals(router(edge("/a", "/b")).emit(sent)) == []
    routed = router(edge("/a", "/b"), ttl_notice=True).emit(sent)
    [(notice, _)] = routed.hops
    assert deaths(routed) == ["ttl_expired"]
    assert (notice.target, notice.reply_to, notice.context) == ("/a", None, {"chat": 1})
    assert notice.hop["dead_target"] == "/b"


def test_restore_ttl_never_lowers_it():
    routes = router(edge("/a", "/b", "true", restore_ttl=True))
    assert [routes.emit(emission(ttl=ttl)).hops[0][0].ttl for ttl in (0, 100)] == [63, 99]


def test_unresolved_path_answers_a_sender_and_buries_the_rest():
    [(reply, _)] = router(edge("/a", "/nowhere")).emit(emission()).hops
    assert (reply.target, reply.reply_to, reply.hop["error_code"]) == (
        "/a",
        None,
        "unresolved_path",
    )
    assert deaths(router().admit(outside("/nowhere"))) == ["unresolved_path"]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("/colony", "colony_endpoint_invalid"),
        ("/colony/dead_letters", "colony_endpoint_unimplemented"),
        ("/off", "cell_inactive"),
    ],
)
def test_addresses_that_take_no_mail(target, cause):
    assert deaths(router(node("/off", active=False)).admit(outside(target))) == [cause]


def test_colony_target_bypasses_the_edges():
    routed = router(edge("/a", "/b")).emit(emission(target=Address("/colony/graph")))
    assert (arrivals(routed), [m.target for m in routed.requests]) == ([], ["/colony/graph"])


@pytest.mark.parametrize(
    ("target", "route", "refused_by"),
    [
        ("/h/port", None, None),
        ("/h/deep", "lane", None),
        ("/h/deep", "other", "/h"),
        ("/h/inner/x", None, "/h/inner"),
        ("/h/absent", None, "/h"),
    ],
)
def test_sealed_hive_admits_only_ports_and_lane_points(target, route, refused_by):
    sealed = node(
        "/h", "hive", ports=frozenset({"port"}), accepts=(Lane("lane", "", at=("./deep",)),)
    )
    inner = node("/h/inner", "hive", ports=frozenset())
    routes = router(sealed, inner, node("/h/port"), node("/h/deep"), node("/h/inner/x"))
    routed = routes.admit(outside(target, hop={"route": route}))
    assert [dead.detail for dead in routed.dead] == ([refused_by] if refused_by else [])


@pytest.mark.parametrize(
    ("unbound", "dead", "parked"),
    [("drop", [], 0), ("error", ["slot_unbound"], 0), ("park", [], 1)],
)
def test_empty_slot_follows_its_rule(unbound, dead, parked):
    hive = node("/h", "hive", ports=frozenset({"s"}), slots={"s": unbound})
    routes = router(hive, edge("/a", "/h/s"))
    routed = routes.emit(emission())
    assert (deaths(routed), len(routed.for_slots)) == (dead, parked)
    assert deaths(routes.admit(outside("/h/s"))) == ["unresolved_path"]


def test_hives_that_multiply_a_message_are_cut_off():
    routed = router(edge("/", "/", "true"), edge("/", "/", "1 == 1")).admit(outside("/"))
    assert (arrivals(routed), deaths(routed)) == ([], ["fan_out_exceeded"])


def test_modifier_cannot_nest_a_header_without_end():
    loop = edge("/", "/", "true", set_hop={"x": "[hop.x]"}, restore_ttl=True)
    routed = router(loop).admit(outside("/", hop={"x": 1}))
    assert deaths(routed) == ["hive_no_route"]
    assert "nested" in str(routed.faults[0][1])


def test_explain_agrees_with_routing():
    edges = (
        edge("/a", "/b", "hop.n == 1"),
        edge("/a", "/c", "hop.absent"),
        edge("/a", "/a", default=True),
    )
    told = router(*edges).explain(Address("/a"), {}, {"n": 1})
    assert [each.fired for each in told] == [True, False, False]
    assert "absent" in told[1].reason


def test_next_router_follows_the_changed_edges():
    old = edge("/a", "/b")
    first = router(old)
    assert arrivals(first.emit(emission())) == ["/b"]
    moved = evolve(old, id="new", target=Address("/c"))
    second = first.after(first.topology.changed(add_edges=[moved], remove_edges=[old]))
    assert arrivals(second.emit(emission())) == ["/c"]
    assert arrivals(first.emit(emission())) == ["/b"]
