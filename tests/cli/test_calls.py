"""The commands, on a colony with call edges, an approval and a script that fails."""

import pytest

from tests.cli.conftest import Shell
from tests.support.daemon import Daemon
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree

PAY = """
import json, sys
json.load(sys.stdin)
turn = {"origin": "tool", "type": "tool_result", "id": "c1", "text": "paid"}
print(json.dumps({"messages": [turn]}))
"""
MENDED = 'print(\'{"messages": [], "header": {"done": true}}\')'
REFUND = {"route": "tool", "tool_name": "refund", "tool_call_id": "c1"}


def script(source, *tools, **keys):
    keys |= {"offers": {"tools": [{"name": name} for name in tools]}} if tools else {}
    params = {"runner": "python3", "script_inline": source, "sandbox": {"trust": "trusted"}}
    return cell("code", params, **keys)


def tree(root, **more):
    edges = (
        edge(".", "./pay", call=True),
        edge(".", "./look", call=True),
        edge("./job", "./one", "has(hop.error_code)"),
        edge("./job", "./two", "has(hop.error_code)"),
        edge("./job", "./look", "has(hop.done)", delay_ms=5),
    )
    nodes = {
        "/": hive(*edges),
        "/pay": script(PAY, "refund", approve=True),
        "/look": script("print('[]')", "order"),
        "/job": script("raise SystemExit('no luck')"),
        "/one": hive(),
        "/two": hive(),
    }
    return write_tree(root, nodes | {f"/{name}": config for name, config in more.items()})


@pytest.fixture
def shop(tmp_path):
    with Daemon(tree(tmp_path)) as daemon:
        yield Shell(daemon.api, daemon)


def test_graph_and_explain_show_calls_delays_and_offers(shop):
    text = shop("graph")
    assert "/ <=> /pay" in text and "/job -> /look  if has(hop.done), after 5 ms" in text
    assert "offers refund" in text and "offers refund, order" in text
    mermaid, dot = shop("graph", "--format", "mermaid"), shop("graph", "--format", "dot")
    assert (mermaid.count("<==>"), mermaid.count("-->")) == (2, 3)
    assert (dot.count("dir=both"), dot.count(" -> ")) == (2, 5)
    nodes = {node["path"]: node["offers"] for node in shop.json("graph")["graph"]["nodes"]}
    assert [tool["name"] for tool in nodes["/look"]["tools"]] == ["order"]

    def explained(*hop):
        edges = shop.json("explain", "/", *(f"--hop={pair}" for pair in hop))["edges"]
        return {edge["to"]: (edge["fired"], edge["reason"]) for edge in edges}

    asked = explained("route=tool", "tool_name=refund")
    assert asked["/pay"][0] and not asked["/look"][0] and "refund" in asked["/look"][1]
    assert all(not fired and "answer" in why for fired, why in explained("route=answer").values())


@pytest.mark.parametrize(
    ("decision", "said", "answer"),
    [
        (["approve"], "Approved", "paid"),
        (["reject", "--reason=too much"], "Turned down", "too much"),
    ],
)
def test_a_held_call_is_shown_whole_and_decided_once(shop, decision, said, answer):
    note = "\x1b[2J" + "x" * 500
    body, who = tool_call({"amount": 70, "note": note}), {"channel": "chat:1", "user_id": "chat:al"}
    trace = shop.daemon.post("/", body, hop=REFUND, headers=who, call=True, wait=5)["message_id"]
    listed = shop("approvals")
    assert all(words in listed for words in ("call of refund at /pay", "chat:al", '"amount": 70'))
    assert "x" * 500 in listed and "\x1b" not in listed
    held = listed.split()[0]
    assert said in shop(*decision, held)
    shop("reject" if decision == ["approve"] else "approve", held, code=1)
    assert "No call waits" in shop("approvals")
    assert answer in settled(shop, trace)


def settled(shop, trace):
    shop.daemon.stop()  # drains
    shop.api = shop.daemon.start().api
    return "".join(row["body_payload"] for row in shop.json("trace", trace)["trace"])


def test_a_failed_script_gets_its_input_again_once(shop):
    sent = shop.daemon.post("/job", says("the work"), hop={"n": 1}, headers={"k": 2}, wait=60)
    shop.daemon.post("/one", says("lost"), wait=60)
    listed = shop("dead-letters")
    assert "script_failed of /job. To run its input again: colony redrive --input 1" in listed
    assert "--input 3" not in listed
    retune = {"match": {"name": "job"}, "with": {"params": {"script_inline": MENDED}}}
    shop.daemon.mutate({"replace_nodes": [retune]})
    assert "Redrove 1 dead letter." in shop("redrive", "--input", 1)
    refused = shop.json("redrive", "--input", 1, 2, 3, code=1)["skipped"]
    assert [entry["reason"] for entry in refused] == ["not_found", "already_run", "no_failure"]
    rows = shop.json("trace", sent["message_id"])["trace"]
    first, again = [row for row in rows if row["to_path"] == "/job"]
    assert all(first[key] == again[key] for key in ("headers_json", "body_payload"))


def test_two_letters_of_one_input_run_it_once(shop):
    sent = shop.daemon.post("/job", says("the work"), wait=60)
    assert shop.json("redrive", "--input", "--code", "hive_no_route")["redriven"] == 2
    rows = shop.json("trace", sent["message_id"])["trace"]
    assert [row["to_path"] for row in rows].count("/job") == 2


@pytest.mark.parametrize(
    ("look", "words"),
    [
        (script("", order_by="context."), "look/config.json: cell.order_by: not valid CEL"),
        (script("", approve="amount > 5"), "look/config.json: cell.approve: not valid CEL"),
        (script("", "refund"), "'refund'"),
    ],
)
def test_check_finds_bad_cel_and_two_tools_of_one_name(tmp_path, offline, look, words):
    assert "0 errors, 0 warnings" in offline("check", tree(tmp_path))
    assert words in offline("check", tree(tmp_path, look=look), code=1)
