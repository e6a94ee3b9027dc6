"""Each error code, where it points, and which of two faults is told."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colony.mutation import body
from colony.mutation.plan import Plan, Refusal
from tests.mutation.world import (
    PLAIN,
    World,
    cut,
    files,
    lane,
    match,
    node,
    on,
    ref,
    states,
    template,
)
from tests.support.trees import cell, edge, hive

NEEDS_HOP = cell("plain", contract={"consumes": {"hop": {"kind": {"type": "string"}}}})
UNSET = cell("plain", {"key": ""}, {"settings": {"key": {"operator_set": True}}})
DESK = hive(
    edge(".", "./clerk", "hop.route in ['order', 'audit', 'login']"),
    edge("./clerk", ".", on("refused")),
    ports=[],
    contract={
        "accepts": [
            lane("order"),
            lane("audit"),
            lane("login", context=["user_id"]),
            lane("deep", at=["./clerk"]),
        ],
        "emits": [lane("refused")],
    },
    required_drains=[{"accepts": "order", "emits": "refused", "because": "someone must hear"}],
)
WORLD = World(
    {
        "/": hive(
            edge("./source", "./collector"),
            edge("./source", "./desk", modifier=states("audit")),
            edge("./source", "./desk/clerk", lane="deep"),
        ),
        "/source": PLAIN,
        "/collector": PLAIN,
        "/rows": cell("store", {"schema": {"cities": {"name": "text"}}}),
        "/desk": DESK,
        "/desk/clerk": PLAIN,
        "/open": hive(contract={"accepts": [lane("via")]}),
        "/open/in": hive(contract={"accepts": [lane("via", at=["./leaf"])]}),
        "/open/in/leaf": PLAIN,
    },
    template("ring", {"": hive(), "again": ref("ring")}),
    template("needy", {"": PLAIN}, requires={"ctx": {"model": {"because": "it thinks"}}}),
    template("alien", {"": cell("alien")}),
    template("shell", {"": hive()}),
    template("unset", {"": UNSET}),
    template("picky", {"": NEEDS_HOP}),
    template("bare", {"": {"cell": {"type": "plain"}, "contract": {}}}),
    template("tokens", {"": cell("plain", {"a": "${ctx.a}"})}),
    template("leaky", {"": hive(edge("./a", "../source")), "a": PLAIN}),
    template("pair", {"": hive(edge(".", "./a")), "a": PLAIN}),
    template("fed", {"": hive(contract={"accepts": [lane("in", required=True)]}), "a": PLAIN}),
    loose={"/stray": PLAIN},
)
WORLD.running.add(WORLD["/source"].id)


def rows(**keys):
    return {"target": "rows", "table": "cities", "rows": [{"name": "Oslo"}], **keys}


def library_entry(name, config=PLAIN, version="1.0.0"):
    return {"name": name, "files": files(name, {"": config}, version)}


def onto_desk(route):
    return edge("./collector", "./desk", modifier=states(route))


# The code, the operation, its one entry, and the member of it that is blamed.
CASES = [
    ("schema", "add_nodes", 5, ""),
    ("schema", "add_nodes", node("a~1"), "/name"),
    ("schema", "add_nodes", node("templates"), "/name"),
    ("schema", "add_nodes", node("colony/x"), "/name"),
    ("schema", "add_nodes", node("rows/cell.db"), "/name"),
    ("schema", "add_nodes", node("a" * 300), "/name"),
    ("schema", "add_nodes", node("a", birth="late"), "/birth"),
    ("schema", "add_nodes", node("a", override_params={"sise": 2}), "/override_params/sise"),
    ("schema", "add_nodes", node("a", "pair", override_params={"b": {}}), "/override_params/b"),
    ("schema", "add_nodes", node("a", "leaky"), ""),
    ("schema", "add_nodes", {"name": "source", "adopt": {"type": "plain"}}, "/name"),
    ("schema", "add_edges", {"from": "./source"}, "/to"),
    ("schema", "move_nodes", match("desk", to="counter"), "/match/name"),
    ("schema", "move_nodes", match("rows", to="nowhere/rows"), "/to"),
    ("schema", "move_nodes", match("desk", to="desk/in", subtree=True), "/to"),
    ("schema", "swap_nodes", match("rows", node("b", "pair")), "/with/template"),
    ("schema", "replace_nodes", match("rows", {"template": "pair"}), "/with/template"),
    ("schema", "replace_nodes", match("desk", {"params": {"graph": {}}}), "/with/params/graph"),
    ("schema", "seed_rows", rows(rows=[{"nmae": "Oslo"}]), "/rows/0/nmae"),
    ("schema", "seed_rows", rows(rows=[{}]), "/rows/0"),
    ("ctx_key_missing", "add_nodes", node("${ctx.who}"), "/name"),
    ("ctx_key_missing", "add_nodes", node("a", "tokens"), ""),
    ("env_var_missing", "add_nodes", node("a", override_params={"size": "${NO}"}), None),
    ("unsupported_substitution", "add_nodes", node("${A:=b}"), "/name"),
    ("scope_out_of_bounds", "add_nodes", node("a/../b"), "/name"),
    ("scope_out_of_bounds", "add_edges", edge("./source", "/colony/mutations"), "/to"),
    ("template_missing", "add_nodes", node("a", "plain@2.0.0"), "/template"),
    ("template_ref_cycle", "add_nodes", node("a", "ring"), "/template"),
    ("requirement_missing", "add_nodes", node("a", "needy"), ""),
    ("match_no_hit", "remove_nodes", match("desk"), "/match/name"),
    ("match_no_hit", "remove_edges", cut("./source", "./collector", condition="true"), "/match"),
    ("match_no_hit", "swap_nodes", match("rows", {"name": "nobody"}), "/with/name"),
    ("naming_collision", "move_nodes", match("rows", to="stray"), "/to"),
    ("naming_collision", "swap_nodes", match("rows", node("stray")), ""),
    ("unknown_cell_type", "add_nodes", node("a", "alien"), ""),
    ("hive_template_single_cell", "add_nodes", node("a", "shell"), "/template"),
    ("operator_param_unset", "add_nodes", node("a", "unset"), "/override_params"),
    ("resume_requires_stopped_cell", "add_nodes", node("source"), "/name"),
    ("resume_type_mismatch", "add_nodes", node("rows"), "/template"),
    ("resume_type_mismatch", "add_nodes", {"name": "stray", "adopt": {"type": "llm"}}, None),
    ("edge_schema", "add_edges", edge("./source", "./nobody"), "/to"),
    ("edge_schema", "add_edges", edge("./source", "./rows", "hop.a =="), "/condition"),
    ("edge_schema", "add_edges", edge(".", "./rows", modifier={"restore_ttl": True}), "/modifier"),
    ("edge_schema", "add_edges", edge("./source", "./collector", lane="x"), "/lane"),
    ("edge_schema", "swap_nodes", match("collector", node("b", "picky")), ""),
    ("hive_port_boundary", "add_edges", edge("./desk/clerk", "./rows"), "/from"),
    ("hive_contract", "add_edges", onto_desk("ordre"), "/modifier/set_hop/route"),
    ("hive_contract", "add_edges", onto_desk("deep"), "/modifier/set_hop/route"),
    ("hive_contract", "add_edges", onto_desk("login"), ""),
    ("hive_contract", "remove_edges", cut("./desk", "./desk/clerk"), ""),
    ("hive_contract", "remove_edges", cut("./desk/clerk", "./desk"), ""),
    ("hive_contract", "add_nodes", node("a", "fed"), ""),
    ("hive_contract", "replace_nodes", match("desk", {"template": "pair"}), None),
    ("required_drain_missing", "add_edges", onto_desk("order"), ""),
    ("v_lane_no_connect_point", "add_edges", edge("./rows", "./desk/clerk", lane="x"), "/to"),
    ("v_lane_mandatory_hop", "add_edges", edge("./rows", "./open/in/leaf", lane="via"), "/to"),
    ("v_lane_unanchored", "swap_nodes", match("desk", {"name": "rows"}), "/with"),
    ("contract_incomplete", "add_nodes", node("a", "bare"), ""),
    ("invalid_params", "add_nodes", node("a", override_params={"size": -1}), ""),
    ("invalid_params", "replace_nodes", match("source", {"params": {"size": -1}}), ""),
    ("invalid_template_name", "add_templates", library_entry("Big"), "/name"),
    ("template_name_taken", "add_templates", library_entry("plain"), "/name"),
    ("template_name_taken", "add_templates", library_entry("plain", version=None), "/name"),
    ("template_version_immutable", "add_templates", library_entry("plain", UNSET), "/files"),
    ("seed_target_not_a_store", "seed_rows", rows(target="source"), "/target"),
    ("seed_table_undeclared", "seed_rows", rows(table="towns"), "/table"),
]


@pytest.mark.parametrize(("code", "operation", "entry", "member"), CASES)
def test_fault_gets_its_code_and_place(code, operation, entry, member):
    refused = WORLD.refuse(**{operation: [entry]})
    assert refused.code == code, refused.details
    pointer = refused.violations[0].pointer
    assert pointer.startswith(f"/diff/{operation}/0")
    assert member is None or pointer == f"/diff/{operation}/0{member}"


def test_refusal_suggests_the_near_name():
    refused = WORLD.refuse(add_edges=[edge(".", "./rows"), edge("./source", "./colector")])
    assert refused.details == (
        "edge_endpoints/edge_schema add_edges[1].to: "
        "no node './colector' in /. Did you mean './collector'?"
    )
    assert "'./desk/clerk'" in WORLD.refuse(remove_nodes=[match("clerk")]).details
    assert "Did you mean 'plain'" in WORLD.refuse(add_nodes=[node("a", "plian")]).details
    assert "Did you mean 'add_edges'" in WORLD.refuse(add_edge=[]).details


def test_refusal_names_the_way_out_and_the_reason():
    assert '"subtree": true' in WORLD.refuse(remove_nodes=[match("desk")]).details
    assert "someone must hear" in WORLD.refuse(add_edges=[onto_desk("order")]).details
    assert "ring@1.0.0 -> ring@1.0.0" in WORLD.refuse(add_nodes=[node("a", "ring")]).details


def test_every_violation_of_the_first_failing_stage_is_told():
    refused = WORLD.refuse(
        add_edges=[edge("./a", "./b"), edge("./rows", "./desk/clerk"), edge(".", "./rows", "(")]
    )
    assert sorted(found.pointer for found in refused.violations) == [
        "/diff/add_edges/0/from",
        "/diff/add_edges/0/to",
        "/diff/add_edges/2/condition",
    ]


def test_faults_are_told_in_the_order_of_the_stages():
    ladder = [
        ("ctx_key_missing", "add_nodes", node("${ctx.who}")),
        ("invalid_template_name", "add_templates", library_entry("Big")),
        ("resume_requires_stopped_cell", "add_nodes", node("source")),
        ("template_missing", "add_nodes", node("b", "nothing")),
        ("requirement_missing", "add_nodes", node("c", "needy")),
        ("scope_out_of_bounds", "remove_nodes", match("../x")),
        ("unknown_cell_type", "add_nodes", node("d", "alien")),
        ("edge_schema", "add_edges", edge(".", "./nobody")),
        ("hive_port_boundary", "add_edges", edge("./rows", "./desk/clerk")),
        ("match_no_hit", "remove_edges", cut("./rows", "./source")),
        ("hive_contract", "add_edges", onto_desk("login")),
        ("invalid_params", "add_nodes", node("e", override_params={"size": -1})),
        ("required_drain_missing", "add_edges", onto_desk("order")),
        ("hive_contract", "add_nodes", node("f", "fed")),
        ("seed_table_undeclared", "seed_rows", rows(table="towns")),
    ]
    for rung, (code, _, _) in enumerate(ladder):
        diff = {}
        for _, operation, entry in reversed(ladder[rung:]):
            diff.setdefault(operation, []).append(entry)
        assert WORLD.refuse(**diff).code == code


def test_two_entries_cannot_claim_one_path():
    refused = WORLD.refuse(add_nodes=[node("a")], move_nodes=[match("rows", to="./a")])
    assert refused.code == "naming_collision"


def test_removed_node_cannot_be_wired_in_the_same_diff():
    refused = WORLD.refuse(remove_nodes=[match("rows")], add_edges=[edge(".", "./rows")])
    assert refused.code == "edge_schema"


def test_stale_version_is_refused():
    assert WORLD.submit({"if_graph_version": 7}).code == "stale_graph_version"
    assert isinstance(WORLD.submit({"if_graph_version": 0}), Plan)


@pytest.mark.parametrize(
    "document",
    [
        None,
        {"scope": "shop"},
        {"diff": {"add_edges": {}}},
        {"manifest": []},
        {"manifest": [1]},
        {"manifest": [{}], "scope": "/"},
        {"manifest": [{"manifest": [{}]}]},
        {"diff": {"add_edges": [{}] * (body.MAX_ENTRIES + 1)}},
        {"note": "x" * body.MAX_BYTES},
        {"diff": {"add_nodes": [node("\ud800")]}},
    ],
    ids=range(10),
)
def test_malformed_or_oversized_body_is_schema(document):
    assert WORLD.submit(document).code == "schema"


WORDS = st.sampled_from(["", ".", "/", "source", "desk", "rows", "plain", "pair", "${", "\0", "~"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


def spoilt(value, data):
    """The value with one member, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 5))):
        return data.draw(JSON)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy[key] = spoilt(value[key], data)
    return copy


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(CASES), st.data())
def test_spoilt_entry_never_raises(case, data):
    assert isinstance(WORLD.plan(**{case[1]: [spoilt(case[2], data)]}), Plan | Refusal)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_spoilt_template_never_raises(data):
    nodes = {"": DESK, "clerk": UNSET, "in": ref("pair", override_params={"a": {"size": 2}})}
    path = data.draw(st.sampled_from(list(nodes)))
    nodes[path] = spoilt(nodes[path], data)
    overrides = {"clerk": {"key": "k"}}
    use = data.draw(
        st.sampled_from(
            [
                {"add_nodes": [node("a", "odd", override_params=overrides)]},
                {"replace_nodes": [match("desk", {"template": "odd", "params": overrides})]},
            ]
        )
    )
    planned = WORLD.plan(add_templates=[{"name": "odd", "files": files("odd", nodes)}], **use)
    assert isinstance(planned, Plan | Refusal)
