"""Call edges, delays and the keys of `cell`, in plans, checks and undo."""

import pytest

from colony.model.settings import Settings
from colony.mutation.audit import header_locality, lanes_and_drains
from colony.mutation.drift import drift
from colony.mutation.replay import Logged, replay
from tests.mutation.world import PLAIN, World, cut, lane, match, node, on, states, template
from tests.support.trees import cell, edge, hive

FAILS = {"emits": {"hop": {"route": {"type": "string", "values": ["answer", "error"]}}}}
REQUIRED = {"type": "string", "required": True}
NEEDS = {"consumes": {"hop": {"tool_name": REQUIRED}, "context": {"user_id": REQUIRED}}}
BIG = "hop.amount > 100"


def call(source, target, condition=None, **keys):
    return edge(source, target, condition, call=True, **keys)


def offering(*names, **keys):
    return cell("plain", offers={"tools": [{"name": name} for name in names]}, **keys)


def codes(planned):
    return [warning.code for warning in planned.warnings]


def terms(world):
    return sorted((e.source, e.target, e.call, e.delay_ms) for e in world.topology.edges())


def shop(*edges):
    tree = {
        "/": hive(*edges),
        "/chat": cell("proxy"),
        "/support": cell("plain", contract=FAILS),
        "/model": cell("llm"),
        "/orders": cell("plain", contract=NEEDS),
    }
    return World(tree)


AGENT = call("./chat", "./support"), call("./support", "./model"), call("./support", "./orders")


def test_the_agent_of_three_edges_has_no_fault_and_no_warning():
    world = shop()
    assert codes(world.apply(add_edges=list(AGENT))) == []
    assert world.inactive == set()
    assert header_locality(world.topology) == []
    assert shop(*AGENT).inactive == set()


def test_the_same_agent_on_plain_edges_has_both():
    plain = [edge("./chat", "./support"), edge("./support", "./model")]
    assert "error_not_drained" in codes(shop().plan(add_edges=plain))
    assert "requires hop.tool_name" in shop().refuse(add_edges=[edge("support", "orders")]).details


def test_a_callee_that_also_gets_plain_mail_needs_a_drain_which_no_call_edge_is():
    world = shop(*AGENT)
    assert codes(world.plan(add_edges=[edge(".", "./support")])) == ["error_not_drained"]


def test_agents_that_call_each_other_are_no_endless_cycle():
    world = World({"/": hive(call("./a", "./b")), "/a": PLAIN, "/b": PLAIN})
    assert codes(world.plan(add_edges=[call("./b", "./a")])) == []


def test_a_tap_beside_a_call_is_no_fan_out_but_a_second_call_on_a_lane_is():
    root = hive(call("./a", "./b", on("tool")), call("./a", "./b", on("ask")))
    world = World({"/": root, "/a": PLAIN, "/b": PLAIN, "/c": PLAIN})
    assert codes(world.plan(add_edges=[edge("./a", "./c", on("ask"))])) == []
    assert codes(world.plan(add_edges=[call("./a", "./c", on("tool"))])) == []
    assert codes(world.plan(add_edges=[call("./a", "./c", on("ask"))])) == ["fan_out"]


@pytest.mark.parametrize(("draw", "faults"), [(call, 0), (edge, 2)])
def test_call_edges_are_the_exit_and_the_drain_of_a_hive(draw, faults):
    boundary = {
        "contract": {"accepts": [lane("ask")], "emits": [lane("error")]},
        "required_drains": [{"accepts": "ask", "emits": "error", "because": "it fails"}],
    }
    tree = {
        "/": hive(draw(".", "./team", modifier=states("ask"))),
        "/team": hive(draw(".", "./a"), **boundary),
        "/team/a": PLAIN,
    }
    assert len(lanes_and_drains(World(tree).topology)) == faults


def test_moves_swaps_and_their_undo_keep_the_terms():
    root = hive(call("./a", "./b"), edge("./a", "./b", delay_ms=5))
    world = World({"/": root, "/a": PLAIN, "/b": PLAIN})
    first = terms(world)
    moved = world.apply(move_nodes=[match("b", to="c")])
    swapped = world.apply(swap_nodes=[match("c", node("d"))])
    assert terms(world) == [("/a", "/d", False, 5), ("/a", "/d", True, 0)]
    world.commit(world.undo(swapped))
    world.commit(world.undo(moved))
    assert terms(world) == first


def test_an_edge_is_matched_by_call_and_delay_and_comes_back_with_them():
    world = World({"/a": PLAIN, "/b": PLAIN})
    three = [edge("a", "b"), call("a", "b"), edge("a", "b", delay_ms=5)]
    assert codes(world.apply(add_edges=three)) == []
    first = terms(world)
    assert '"delay_ms":5' in world.refuse(remove_edges=[cut("a", "b", delay_ms=6)]).details
    removed = world.apply(remove_edges=[cut("a", "b", call=True), cut("a", "b", delay_ms=5)])
    assert (terms(world), codes(removed)) == ([("/a", "/b", False, 0)], [])
    world.commit(world.undo(removed))
    assert terms(world) == first


def test_a_new_version_of_a_template_may_change_only_the_terms_of_an_edge():
    versions = (
        template("team", {"": hive(inner), "a": PLAIN}, version)
        for version, inner in (("1.0.0", edge(".", "./a")), ("2.0.0", call(".", "./a", delay_ms=7)))
    )
    world = World({}, *versions)
    world.apply(add_nodes=[node("t", "team@1.0.0")])
    world.apply(replace_nodes=[match("t", {"template": "team@2.0.0"})])
    assert terms(world) == [("/t", "/t/a", True, 7)]


def test_a_retune_sets_keys_of_cell_and_undo_restores_them():
    world = World({}, template("paid", {"": cell("plain", approve=BIG)}))
    world.apply(add_nodes=[node("a", "paid")])
    before = world["/a"].config
    keys = {"order_by": "context.channel", "retry": {"attempts": 2}, "offers": {"model": True}}
    planned = world.apply(replace_nodes=[match("a", {"cell": keys | {"approve": None}})])
    config = world["/a"].config
    assert (config.order_by, config.retry.attempts) == ("context.channel", 2)
    assert (config.offers.model, config.approve) == (True, None)
    named = ["cell.approve", "cell.offers", "cell.order_by", "cell.retry"]
    assert planned.to_json()["nodes_retuned"] == [{"path": "/a", "params": named}]
    assert drift(world.topology, world.library)[0]["params"] == named
    world.commit(world.undo(planned))
    assert world["/a"].config.document["cell"] == before.document["cell"]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ({"cell": {"order_by": "context."}}, "cell.order_by: not valid CEL"),
        ({"cell": {"approve": "amount > 1"}}, "cell.approve: not valid CEL"),
        ({"cell": {"retry": {"attempts": 0}}}, "cell.retry.attempts"),
        ({"cell": {"type": "bash"}}, "with.cell.type"),
        ({"cell": {"approve": True}, "template": "plain"}, "cannot go with a template"),
    ],
)
def test_a_bad_key_of_cell_is_refused_by_name(new, words):
    assert words in World({"/a": PLAIN}).refuse(replace_nodes=[match("a", new)]).details


def retune(**keys):
    return {"replace_nodes": [match("pay", {"cell": keys})]}


def setting(key):
    return {"add_edges": [call("./free", "./pay", modifier={"set_hop": {key: "1"}})]}


@pytest.mark.parametrize(
    ("diff", "weakens"),
    [
        (retune(approve=None), True),
        (retune(approve=False), True),
        (retune(approve="hop.amount > 999"), True),
        (retune(retry={"idempotent": True}), True),
        ({"replace_nodes": [match("pay", {"template": "plain"})]}, True),
        ({"swap_nodes": [match("pay", node("new"))]}, True),
        ({"swap_nodes": [match("pay", {"name": "free"})]}, True),
        (setting("amount"), True),
        (setting("other"), False),
        (retune(approve=True), False),
        (retune(order_by="context.channel"), False),
        ({"move_nodes": [match("pay", to="paid")]}, False),
    ],
)
def test_less_approval_is_a_widening(diff, weakens):
    root = hive(call(".", "./pay"), edge(".", "./free"))
    world = World({"/": root, "/pay": cell("plain", approve=BIG), "/free": PLAIN})
    assert {wider.kind for wider in world.plan(**diff).widenings} == (
        {"approval"} if weakens else set()
    )


def two_offers(*edges):
    tree = {"/a": PLAIN, "/b": offering("find"), "/h": hive(), "/h/c": offering("find", "other")}
    return World({"/": hive(call("./a", "./b"), *edges), **tree, "/d": offering("more")})


def test_a_second_tool_of_one_name_is_refused_however_it_comes():
    refused = two_offers().refuse(add_edges=[call("./a", "./h/c")])
    assert refused.code == "tool_name_clash"
    assert all(words in refused.details for words in ("find", "/a", "/b", "/h/c"))
    through = two_offers(call("./a", "./h")).refuse(add_edges=[call("./h", "./h/c")])
    renamed = match("d", {"cell": {"offers": {"tools": [{"name": "find"}]}}})
    retuned = two_offers(call("./a", "./d")).refuse(replace_nodes=[renamed])
    assert through.code == retuned.code == "tool_name_clash"


def test_one_diff_can_put_a_tool_in_the_place_of_its_namesake():
    world = two_offers()
    world.apply(add_edges=[call("./a", "./h/c")], remove_edges=[cut("./a", "./b")])
    assert world.edges == [("/a", "/h/c")]


def replayed(world, planned, sender, hop):
    logged = [Logged(sender, {}, hop, "m1")]
    outcome = replay(world.topology, planned.topology, logged, Settings())
    return outcome["rerouted"], outcome["newly_dead"]


def test_a_replayed_answer_is_routed_without_an_edge_and_a_request_is_not():
    edges = call(".", "./a"), call("./a", "./b"), call("./a", "./c"), edge("./b", "./tap")
    tree = {"/a": PLAIN, "/b": offering("find"), "/c": offering("more"), "/tap": PLAIN}
    world, find = World({"/": hive(*edges), **tree}), {"route": "tool", "tool_name": "find"}
    untapped = world.plan(remove_edges=[cut("b", "tap")])
    assert replayed(world, untapped, "/b", {}) == (1, 0)
    assert replayed(world, world.plan(remove_edges=[cut("a", "b")]), "/a", find) == (0, 1)
    assert replayed(world, world.plan(remove_edges=[cut("a", "c")]), "/a", find) == (0, 0)
    delayed = world.plan(remove_edges=[cut("a", "b")], add_edges=[call("a", "b", delay_ms=5)])
    assert replayed(world, delayed, "/a", find) == (0, 0)


def test_a_replayed_answer_in_a_called_hive_needs_its_edge_to_the_hive():
    team = hive(edge(".", "./a", on("ask")), edge("./a", "."))
    world = World({"/": hive(call(".", "./team")), "/team": team, "/team/a": PLAIN})
    planned = world.plan(remove_edges=[cut("team/a", "team")])
    assert replayed(world, planned, "/team/a", {"route": "answer"}) == (0, 1)
