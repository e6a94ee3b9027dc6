import pytest

from colony.testing import boot, calls, fails, tool_call

SESSION = {"session_id": "s"}
CONSULT = tool_call({"question": "Is 221 prime?", "context": "Arithmetic."})


@pytest.fixture(scope="module")
def colony(tmp_path_factory):
    env = {"OPENROUTER_API_KEY": "unused", "TOOLS_BASE_PATH": str(tmp_path_factory.mktemp("files"))}
    with boot(env=env, live=["/tools/bash", "/tools/file", "/tools/edit"]) as rig:
        rig.add("cogny", "cogny@5.1.0", ctx={"model": "m"})
        rig.add("minded", "cogny", {"collector/assemble": {"memory_tier": "1"}}, ctx={"model": "m"})
        rig.add("tools", "tools@1.4.2")
        yield rig
        rig.trace.died()


def use(colony, name, **arguments):
    trace = colony.send("/tools", tool_call(arguments), route="tool_call", hop={"tool_name": name})
    return trace.one(to="/")


def test_cogny_uses_its_tools_and_names_the_call_that_it_answers(colony):
    colony.script("/cogny/brain", calls(("bash", {}), text="Checking."), "13 * 17", "Again.")
    trace = colony.send("/cogny", CONSULT, route="in_turn", context=SESSION)
    trace.one(to="/cogny/brain", text="Arithmetic.\n\nIs 221 prime?")
    call = trace.one(to="/")
    trace = colony.send("/cogny", "221: 13 17", route="in_tool", context=call.context)
    assert trace.one(to="/").matches(route="answer", text="13 * 17", hop={"tool_call_id": "c1"})
    trace = colony.send("/cogny", "Another", route="in_turn", context=SESSION)
    assert trace.one(to="/cogny/brain").texts == ["Another"]


def test_cognys_failure_names_the_call_too(colony):
    colony.script("/cogny/brain", fails("auth"))
    trace = colony.send("/cogny", CONSULT, route="in_turn", context=SESSION)
    trace.one(to="/", route="error", hop={"error_code": "auth", "tool_call_id": "c1"})


def test_cogny_can_recall(colony):
    colony.script("/minded/brain", "No.")
    asked = colony.send("/minded", CONSULT, route="in_turn", context=SESSION).one(
        to="/", route="recall"
    )
    trace = colony.send("/minded", "It is 13 * 17.", route="in_bundle", context=asked.context)
    trace.one(to="/minded/brain", contains="It is 13 * 17.")


def test_cogny_declares_its_tool_and_takes_a_menu_and_a_pack(colony):
    trace = colony.send("/cogny", {"tools": ["consult_cogny", "x"]}, route="in_schemas")
    menu = trace.one(to="/", route="tool_schemas", body={"unknown": ["x"]}).body
    assert menu["schemas"][0]["parameters"]["required"] == ["question", "context"]
    colony.send("/cogny", route="mutation_committed").one(to="/", route="schemas")
    colony.send("/cogny", menu, route="in_menu").one(to="/cogny/brain", route="menu")
    trace = colony.send("/cogny", {"slot": "persona", "content": "Terse."}, route="in_pack")
    trace.one(to="/", route="pack_ack", hop={"pack_slots": "persona"})
    pack = {"system": {"tools": {"bash": {"text": "{}"}}}}
    colony.send("/cogny", pack, route="in_pack").one(to="/cogny/brain", body=pack)


def test_each_tool_is_served_by_its_cell(colony):
    assert use(colony, "bash", command="echo hi").matches(route="tool_result", text="hi\n")
    use(colony, "file", op="write", path="a.txt", content="tea")
    use(colony, "edit", op="find_replace", path="a.txt", find="tea", replace="coffee")
    assert use(colony, "file", op="read", path="a.txt").text == "coffee"
    for name in ("web_fetch", "web_search"):
        colony.script(f"/tools/{name}", f"from {name}")
        assert use(colony, name).matches(route="tool_result", text=f"from {name}")


def test_failures_are_results_too(colony):
    assert use(colony, "file", op="read", path="../x").hop["error_code"] == "path_outside_boundary"
    failed = {"route": "tool_result", "error_code": "unknown_tool"}
    assert use(colony, "teleport").matches(hop=failed, body={"messages": [{"id": "c1"}]})


def test_the_menu_leaves_out_what_has_nothing_behind_it(colony):
    def offered(*names):
        trace = colony.send("/tools", {"tools": list(names)}, route="in_schemas")
        body = trace.one(to="/", route="tool_schemas").body
        return [schema["name"] for schema in body["schemas"]], body["unknown"]

    assert offered("*") == (["bash", "web_fetch", "file", "edit"], [])
    assert offered("web_search", "teleport") == (["web_search"], ["teleport"])


@pytest.mark.parametrize(("name", "op"), [("build_topology", "draft"), ("apply_manifest", "apply")])
def test_build_tools_go_to_a_builder_and_come_back_as_results(colony, name, op):
    asked = use(colony, name, request="a clock")
    assert asked.matches(route="build", hop={"build_op": op})
    keys = {"route": "in_build_result", "hop": {"build_op": op}, "context": asked.context}
    back = {"messages": [{"id": "c1", "type": "tool_result", "text": "done"}]}
    colony.send("/tools", "done", **keys).one(to="/", route="tool_result", body=back)
