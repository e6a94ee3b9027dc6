"""Graphs that are more than a door, an agent and its tools."""

import json

from tests.rehearsal.shop import ORDERS, call_edge, report_of, retune, world
from tests.support.colony import boot
from tests.support.openai_server import calls, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

SANDBOX = {"trust": "restricted", "filesystem": {"runtime": True}}
PASSES = (
    "import json, sys\nprint(json.dumps({'messages': json.load(sys.stdin)['body']['messages']}))"
)
PASSES_WHOLE = "import json, sys\nprint(json.dumps(json.load(sys.stdin)['body']))"


def model_of(request):
    prompt, *said = request.json["messages"]
    if said[-1]["role"] == "tool":
        return f"{prompt['content']}: {said[-1]['content']}"
    if prompt["content"] == "boss":
        return calls(("helper", {"task": "look"}))
    return calls(("refund", {"id": "1"}))


async def test_sub_agents_hives_guards_and_taps_replay_and_survive_a_move(tmp_path):
    async with openai_server(default=model_of) as model, world() as (url, requests):
        guard = {"runner": "python3", "script_inline": PASSES, "sandbox": SANDBOX}
        pairs = ("boss", "model"), ("boss", "team"), ("team", "model"), ("team", "guard")
        nodes = {
            "/": hive(
                *(call_edge(*pair) for pair in (*pairs, ("guard", "orders"))),
                edge("./orders", "./sink"),
                edge(".", "./boss", call=True),
            ),
            "/boss": cell("agent", {"instructions": "boss"}),
            "/team": hive(edge(".", "./helper", call=True), edge("./helper", ".", call=True)),
            "/team/helper": cell("agent", {"instructions": "helper", "description": "Helps."}),
            "/guard": cell("code", guard, offers={"passes": True}),
            "/model": cell("llm", model.params()),
            "/orders": cell("python", {"source": ORDERS, "env": {"WORLD": url, "TOKEN": "secret"}}),
            "/sink": cell("sink"),
        }
        async with boot(write_tree(tmp_path, nodes)) as colony:
            await colony.send(says("go"), "/", context={"channel": "c"})
            assert [request.path for request in requests] == ["/refunds/1"]
            model.requests.clear()

            moved = {"diff": {"move_nodes": [{"match": {"name": "orders"}, "to": "shop"}]}}
            report = await report_of(colony, moved)
            assert (report["verdict"], report["same"]) == ("same", 1), json.dumps(report)
            assert (model.requests, report["withheld"]) == ([], [])

            report = await report_of(colony, retune("team/helper", instructions="keen"))
            [example] = report["examples"]
            helper, refund = example["after"]["calls"]
            assert (helper["name"], refund["name"]) == ("helper", "refund")
            assert helper["result"] == f"keen: {refund['result']}"
            assert example["after"]["answer"] == f"boss: {helper['result']}"
            assert (report["model_calls"], len(requests)) == (3, 1)


async def test_a_pipeline_that_keeps_its_turn_in_a_store_comes_to_its_answer(tmp_path):
    def told(operation, **more):
        return {"operation": operation, "table": "open", **more}

    script = """if True:
        import json, sys
        given = json.load(sys.stdin)
        last, hop = given["body"]["messages"][-1], given["envelope"]["header"]["hop"]
        steps = given["params"]["steps"]
        if last["type"] == "text" or hop["operation"] == "insert":
            turn = {"type": "tool_call", "id": "c", "text": json.dumps(steps["operation" in hop])}
        else:
            turn = {"type": "text", "text": f"closed {hop['rows_affected']}"}
        header = {"done": turn["type"] == "text"}
        print(json.dumps({"header": header, "messages": [turn | {"origin": "assistant"}]}))
    """
    steps = [told("insert", row={"n": 1}), told("delete", where={"n": 1})]
    params = {"runner": "python3", "script_inline": script, "sandbox": SANDBOX, "steps": steps}
    edges = edge("./run", "./db", "!hop.done"), edge("./run", "./sink", "hop.done")
    nodes = {
        "/": hive(*edges, edge("./db", "./run")),
        "/run": cell("code", params),
        "/db": cell("store", {"schema": {"open": {"n": "int"}}}),
        "/sink": cell("sink"),
    }
    async with boot(write_tree(tmp_path, nodes)) as colony:
        assert (await colony.call(says("go"), "/run")).text == "closed 1"
        steps = [steps[0], told("delete", where={"n": {"gt": 0}})]
        report = await report_of(colony, retune("run", steps=steps))
        assert (report["verdict"], report["same"]) == ("same", 1), json.dumps(report)


async def test_a_guard_in_front_of_the_model_doubles_no_call(tmp_path):
    async with openai_server(default=model_of) as model, world() as (url, _):
        guard = {"runner": "python3", "script_inline": PASSES_WHOLE, "sandbox": SANDBOX}
        pairs = ("agent", "guard"), ("guard", "model"), ("agent", "orders")
        nodes = {
            "/": hive(*(call_edge(*pair) for pair in pairs), edge(".", "./agent", call=True)),
            "/agent": cell("agent", {"instructions": "calm"}),
            "/guard": cell("code", guard, offers={"passes": True}),
            "/model": cell("llm", model.params()),
            "/orders": cell("python", {"source": ORDERS, "env": {"WORLD": url, "TOKEN": "secret"}}),
        }
        async with boot(write_tree(tmp_path, nodes)) as colony:
            await colony.send(says("go"), "/", context={"channel": "c"})
            [example] = (await report_of(colony, retune("agent", instructions="keen")))["examples"]
    for side in ("before", "after"):
        assert [call["name"] for call in example[side]["calls"]] == ["refund"]
