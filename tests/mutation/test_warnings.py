"""Each warning, and the near miss for which it stays silent."""

import pytest

from tests.mutation.world import PLAIN, World, cut, lane, match, node, on, states, template
from tests.support.trees import cell, edge, hive

FETCH = "has(hop.tool_name) && hop.tool_name == 'fetch'"


def agent():
    root = hive(edge("./brain", "./split"), edge("./split", "./fetch", FETCH))
    tree = {"/": root, "/brain": cell("llm"), "/split": PLAIN, "/fetch": PLAIN, "/other": PLAIN}
    step = cell("code", {"runner": "python3", "script_inline": "pass"})
    world = World(tree, template("shell", {"": cell("bash")}), template("step", {"": step}))
    world.tools["/brain"] = {"fetch"}
    return world


def codes(world, **diff):
    return [warning.code for warning in world.plan(**diff).warnings]


def test_fan_out():
    second = [edge("./split", "./other", FETCH)]
    assert codes(agent(), add_edges=second) == ["fan_out"]
    assert codes(agent(), add_edges=second, remove_nodes=[match("fetch")]) == []


def test_no_fan_out_when_another_term_tells_the_edges_apart():
    world = agent()
    world.apply(add_edges=[edge(".", "./fetch", f"{on('in')} && context.chat == 'a'")])
    assert (
        codes(world, add_edges=[edge(".", "./other", f"{on('in')} && context.chat == 'b'")]) == []
    )


def test_duplicate_edge():
    assert codes(agent(), add_edges=[edge("brain", "split")]) == ["duplicate_edge"]


def test_tool_without_schema():
    world, search = agent(), [edge("./split", "./other", "hop.tool_name == 'search'")]
    assert codes(world, add_edges=search) == ["tool_without_schema"]
    world.tools["/brain"].add("search")
    assert codes(world, add_edges=search) == []


def test_schema_without_edge():
    assert codes(agent(), remove_nodes=[match("fetch")]) == ["schema_without_edge"]


def test_error_not_drained():
    answers = edge("./brain", "./split", "hop.finish_reason == 'tool_calls'")
    failures = edge("./brain", "./other", "has(hop.error_code)")
    old = [cut("./brain", "./split")]
    assert codes(agent(), remove_edges=old, add_edges=[answers]) == ["error_not_drained"]
    assert codes(agent(), remove_edges=old, add_edges=[answers, failures]) == []


def test_param_drift():
    world = agent()
    world.apply(add_nodes=[node("a", override_params={"size": 5})], add_edges=[edge(".", "./a")])
    assert codes(world, swap_nodes=[match("a", node("b"))]) == ["param_drift"]
    assert codes(world, swap_nodes=[match("a", node("b", params={"size": 5}))]) == []


def test_capability_widened():
    world = agent()
    assert codes(world, add_nodes=[node("sh", "shell")]) == ["capability_widened"]
    assert not world.apply(add_nodes=[node("step", "step")]).widenings
    wider = world.plan(replace_nodes=[match("step", {"params": {"sandbox": {"trust": "trusted"}}})])
    assert [(found.address, found.kind) for found in wider.widenings] == [("/step", "sandbox")]
    leak = world.plan(add_edges=[edge(".", "./other", modifier={"set_hop": {"k": "'${TOKEN}'"}})])
    assert [found.kind for found in leak.widenings] == ["secret"]


def test_unbounded_cycle():
    def back(condition, **keys):
        return codes(agent(), add_edges=[edge("./split", "./brain", condition, **keys)])

    restore = {"restore_ttl": True}
    assert back(None) == back(on("again"), modifier=restore) == ["unbounded_cycle"]
    assert back(on("again")) == back("int(context.n) < 5", modifier=restore) == []


def notes(planned):
    return [f"{warning.code}: {warning.message}" for warning in planned.warnings]


def test_capabilities_of_one_node_are_one_warning():
    shell = template("keyed", {"": cell("bash", {"_key": "${TOKEN}"})})
    planned = World({}, shell).plan(add_nodes=[node("sh", "keyed")])
    assert (len(planned.widenings), len(planned.warnings)) == (2, 1)


def test_ignored_key():
    assert notes(agent().submit({"add_nodes": [], "_why": "a comment"})) == [
        "ignored_key: add_nodes is ignored. An operation belongs in 'diff'."
    ]
    planned = agent().plan(
        add_edges=[{"from": ".", "to": "./other", "conditon": "false"}],
        remove_edges=[cut("./brain", "./split", defualt=True)],
    )
    assert [note for note in notes(planned) if note.startswith("ignored_key")] == [
        "ignored_key: add_edges[0].conditon is ignored. Did you mean 'condition'?",
        "ignored_key: remove_edges[0].match.defualt is ignored. Did you mean 'default'?",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("in_tool", "Text needs quotes of its own: 'in_tool'"),
        ("has(hop.k) && route == 'a'", "unknown name 'route'"),
        ("hop.route.startswith('a')", "Did you mean 'startsWith'?"),
        ("[1].all(x, x > 0) && x > 0", "unknown name 'x'"),
        ("[1].all(x, type(x) in [int, google.protobuf.Duration])", None),
        ("${TOKEN}", None),
    ],
)
def test_expression_fails(text, cause):
    found = notes(agent().plan(add_edges=[edge(".", "./other", modifier={"set_hop": {"k": text}})]))
    failing = [note for note in found if note.startswith("expression_fails")]
    assert [cause in note for note in failing] == ([True] if cause else [])


def desk():
    contract = {"accepts": [lane("order", context=["user_id"])], "emits": [lane("answer")]}
    inside = (edge(".", "./clerk", on("order")), edge("./clerk", ".", on("answer")))
    parts = {"": hive(*inside, contract=contract), "clerk": PLAIN}
    return World({"/a": PLAIN}, template("desk", parts))


def test_unknown_lane():
    def wired(route):
        diff = {"add_nodes": [node("desk", "desk")], "add_edges": [edge("desk", "a", on(route))]}
        return notes(desk().plan(**diff))

    assert wired("answer") == []
    (note,) = wired("anwser")
    assert note.startswith("unknown_lane") and note.endswith("Did you mean 'answer'?")


def test_the_contract_of_a_new_hive_warns():
    def wired(modifier):
        edges = [edge("a", "desk", modifier=modifier)]
        return codes(desk(), add_nodes=[node("desk", "desk")], add_edges=edges)

    assert wired(states("ordre")) == wired(states("order")) == ["hive_contract"]
    assert wired(states("order") | {"set_context": {"user_id": "1"}}) == []


def test_unknown_param():
    world = World({"/a": cell("plain", {"max_iter": 1})})
    assert codes(world, replace_nodes=[match("a", {"params": {"max_iters": 2}})]) == [
        "unknown_param"
    ]
    assert codes(world, replace_nodes=[match("a", {"params": {"max_iter": 2, "top_p": 1}})]) == []


def test_edge_not_removed():
    removal = [cut("./split", "./fetch")]
    moved = codes(agent(), move_nodes=[match("fetch", to="get")], remove_edges=removal)
    assert moved == ["edge_not_removed"]
    assert "edge_not_removed" not in codes(agent(), remove_edges=removal * 2)


def test_the_tool_of_a_hive_is_missed_in_its_own_model():
    wiring = hive(edge("./adviser", "./talker"))
    talker = hive(edge("./brain", "."))
    models = {"/adviser": cell("llm"), "/talker/brain": cell("llm")}
    world = World({"/": wiring, "/talker": talker, "/fetch": PLAIN, **models})
    world.tools = {"/adviser": {"fetch"}, "/talker/brain": set()}
    (note,) = notes(world.plan(add_edges=[edge("./talker", "./fetch", FETCH)]))
    assert "/talker/brain has no system.tools.fetch" in note


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"scope": "/tlky", "add_nodes": [node("log")]}, "no hive /tlky. Did you mean /talky?"),
        ({"scope": "/tlky"}, "no hive /tlky. Did you mean /talky?"),
        ({"add_nodes": [node("tols/log")]}, "no hive /tols. Did you mean /tools?"),
        ({"add_nodes": [node("tools/log"), node("shelf/second")]}, None),
    ],
)
def test_a_hive_that_is_missing_is_named_with_the_near_one(keys, said):
    world = World({"/talky": hive(), "/tools": hive(), "/shelf/first": PLAIN})
    assert notes(world.plan(**keys)) == ([f"unknown_hive: there is {said}"] if said else [])


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("'answer'", "Did you mean hop.route == 'answer'?"),
        ("1", "neither true nor false"),
        ("hop.rout == 'answer'", "reads hop.rout. Did you mean hop.route?"),
        ("has(context.chanenl)", "Did you mean context.channel?"),
        ("hop.route == 'answer' && hop.round < 3", None),
        ("false", None),
    ],
)
def test_a_condition_that_can_never_hold(condition, said):
    found = notes(agent().plan(add_edges=[edge("./other", "./fetch", condition)]))
    assert [said in note for note in found] == [True] * bool(said)


def test_a_param_that_the_type_never_reads():
    model = cell("llm", {"provider": "openai", "model": "m", "api_key": ""})
    script = cell("code", {"runner": "python3", "script_inline": "pass"})
    world = World({"/model": model, "/script": script})
    prompt = {"params": {"system_prompt": "Be brief.", "_why": "a comment"}}
    found = notes(world.plan(replace_nodes=[match("model", prompt), match("script", prompt)]))
    assert [note for note in found if note.startswith("unknown_param")] == [
        "unknown_param: /model: params.system_prompt is ignored:"
        " a cell of type llm does not read it."
    ]


def test_param_drift_names_only_what_the_old_node_had():
    other = template("other", {"": cell("plain", {"size": 1, "colour": "red"})})
    world = World({"/a": cell("plain", {"size": 5})}, other)
    assert notes(world.plan(replace_nodes=[match("a", {"template": "other"})])) == [
        "param_drift: /a will not have the size that it has now"
    ]
