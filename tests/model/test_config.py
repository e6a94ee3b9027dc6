import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colony.model.boundary import Lane, LaneDrain, PortDrain
from colony.model.config import graph_edges, ignored_entries, parse_config
from colony.model.edge_spec import parse_modifier, read_edge
from colony.model.faults import Faults, Reader, dotted
from colony.model.settings import parse_settings
from tests.support.trees import cell, edge, hive

LANES = {
    "accepts": [{"route": "in", "because": "b", "context": ["user_id"], "at": ["./a"]}],
    "emits": [{"route": "out", "because": "b"}],
}
SEALED = hive(
    edge(".", "./a", "true", modifier={"set_hop": {"k": "1"}, "delete_hop": ["x"]}),
    ports=["./a", "deep/er", {"name": "s", "slot": True, "unbound": "park"}],
    contract=LANES,
    required_drains=[
        {"accepts": "in", "emits": "out", "because": "b"},
        {"accepts": "in", "emits": "unknown", "because": "b"},
        {"port": "./a", "hop": {"k": "v"}, "because": "b"},
    ],
)
FULL = cell(
    "llm",
    {"key": "${KEY}"},
    {
        "settings": {"key": {"type": "string", "operator_set": True}},
        "consumes": {
            "hop": {"b": {"type": "string"}, "a": {"type": "number", "required": False}},
            "topology": {"inbound_edges": {"type": "array"}},
        },
        "emits": {"hop": {"route": {"type": "string", "values": ["x"]}}},
        "ingress": {"context": ["chat_id"]},
        "write_surface": "internal",
        "transfer": "none",
        "capabilities": 7,
    },
    timeout=-1,
    restart_limit=0,
    provenance={"template": "t", "template_version": "1.0.0", "template_chain": [["t", "1.0.0"]]},
)


def places(parse, *arguments):
    with pytest.raises(Faults) as caught:
        parse(*arguments)
    return {(dotted(found.pointer), found.code) for found in caught.value.violations}


def test_a_config_keeps_its_tokens_and_shows_no_secret():
    config = parse_config(FULL, {"KEY": "hunter2"})
    assert config.params == {"key": "hunter2"}
    assert config.document["params"] == {"key": "${KEY}"}
    assert "hunter2" not in repr(config)
    assert (config.timeout, config.restart_limit) == (-1, 0)
    assert config.provenance.chain == (("t", "1.0.0"),)
    contract = config.contract
    assert [(f.name, f.required) for f in contract.consumes_hop] == [("a", False), ("b", True)]
    assert contract.emits_hop[0].values == ("x",)
    assert contract.operator_set == ("key",)
    assert contract.reads_inbound_edges and contract.internal_writes and not contract.transferable


def test_every_fault_of_a_cell_is_reported():
    broken = {
        "cell": {"type": "llm", "surface": {}, "mailbox_size": 0, "timeout": "1"},
        "params": {"key": "${KEY}"},
        "contract": {"version": "", "consumes": {"body": {"x": {"type": "text"}}}},
    }
    assert places(parse_config, broken, {}) == {
        ("cell.surface", "schema"),
        ("cell.mailbox_size", "schema"),
        ("cell.timeout", "schema"),
        ("params.key", "env_var_missing"),
        ("contract.version", "contract_incomplete"),
        ("contract.settings", "contract_incomplete"),
        ("contract.consumes.body.x.type", "schema"),
    }


def test_the_key_that_meclaw_withdrew_is_refused_with_the_way_out():
    with pytest.raises(Faults, match="cell of type web"):
        parse_config({"cell": {"type": "code", "surface": {}}}, {})


def test_a_hive_declares_its_boundary():
    config = parse_config(SEALED, {})
    boundary = config.boundary
    assert (boundary.ports, boundary.slots) == ({"a", "s"}, {"s": "park"})
    assert boundary.accepts == (Lane("in", "b", ("user_id",), ("./a",)),)
    assert boundary.drains == (LaneDrain("in", "out", "b"), PortDrain("a", {"k": "v"}, "b"))
    ignored = [dotted(note.pointer) for note in ignored_entries(config)]
    assert ignored == ["params.ports[1]", "params.required_drains[1]"]
    assert [text for _, text in graph_edges(config)[0].expressions()] == ["true", "1"]


def test_no_ports_is_open_and_empty_ports_is_sealed():
    assert not parse_config(hive(), {}).boundary.sealed
    assert parse_config(hive(ports=[]), {}).boundary.sealed


def test_every_fault_of_a_hive_is_reported():
    broken = hive(
        {"from": "a", "when": "x"},
        edge("a", "b", default="yes", modifier={"restore_ttl": True}),
        ports=[{"name": "s", "slot": True}],
        contract={"accepts": [{"route": "r", "at": ["../x"]}]},
        port=[],
    )
    broken["params"]["graph"]["nodes"] = []
    assert {key for key, _ in places(parse_config, broken, {})} == {
        "params.port",
        "params.graph.nodes",
        "params.graph.edges[0].to",
        "params.graph.edges[0].when",
        "params.graph.edges[1].default",
        "params.graph.edges[1].modifier",
        "params.ports[0].unbound",
        "params.contract.accepts[0].because",
        "params.contract.accepts[0].at",
    }


def test_equal_modifiers_have_one_normal_form():
    one = parse_modifier({"set_hop": {"a": "1", "b": "2"}, "delete_hop": [], "restore_ttl": False})
    assert one == parse_modifier({"set_hop": {"b": "2", "a": "1"}})
    assert parse_modifier({"set_context": {}}) is None


def test_an_edge_has_one_code_for_its_ends_and_another_for_its_terms():
    raw = {"from": 1, "to": "b", "modifier": {"set_hop": {"k": 1}}}
    read_edge(Reader(raw, "", faults := []))
    found = {(fault.pointer, fault.code) for fault in faults}
    assert found == {("/from", "schema"), ("/modifier/set_hop/k", "edge_schema")}


def test_every_fault_of_the_settings_is_reported():
    document = {
        "schema_version": 2,
        "watchdog_threshold": 0,
        "ttl_notise": True,
        "gate": {"mode": "on"},
        "mutation_receipts": {"to": "relative"},
        "slot_park_max": 0,
    }
    assert {key for key, _ in places(parse_settings, document)} == {
        "schema_version",
        "watchdog_threshold",
        "ttl_notise",
        "gate.mode",
        "mutation_receipts.to",
    }


def spoilt(value, choices, junk):
    if not (choices and value and isinstance(value, dict | list)):
        return junk
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, copy = keys[choices[0] % len(keys)], value.copy()
    copy[key] = spoilt(value[key], choices[1:], junk)
    return copy


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from([FULL, SEALED]),
    st.lists(st.integers(0, 20), min_size=1, max_size=7),
    st.sampled_from([None, True, -3, 1.5, "", "${", [], [[]], [{}], {}, {"x": []}]),
)
def test_any_wrong_value_is_a_fault_with_a_place_and_never_a_crash(document, choices, junk):
    try:
        config = parse_config(spoilt(document, choices, junk), {"KEY": "k"})
    except Faults as error:
        assert all(found.pointer.startswith("/") for found in error.violations)
    else:
        assert config.type
