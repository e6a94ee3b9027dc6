"""`colony mcp` as a child process, driven by the official client."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mcp import Client, StdioServerParameters

from colony.kernel import ColonyKernel, Tools

ACTION = {"agent_id": "ada", "action_type": "edit", "target": "shop.cart"}
CALLS = {
    "colony_propose_action": {**ACTION, "rationale": "fix", "rollback_plan": "revert"},
    "colony_record_outcome": {**ACTION, "actual_outcome": "ok", "tests_passed": True},
    "colony_agent_profile": {"agent_id": "ada"},
    "colony_status": {},
    "colony_tick": {},
    "colony_pheromone_query": {"location": "shop.cart", "signal_type": "SUCCESS"},
    "colony_falsify_plan": {"plan_json": "{}"},
    "colony_pruning_report": {},
}


def server(*args, **env):
    argv = ["-c", "from colony.cli.mcp import command; command()", *args]
    return StdioServerParameters(command=sys.executable, args=argv, env=env)


async def call(client, name, args):
    reply = await client.call_tool(name, args)
    return reply.is_error, json.loads(reply.content[0].text)


async def call_all_eight(client):
    names = {tool.name for tool in (await client.list_tools()).tools}
    assert {name for name in names if not name.startswith("workshop_")} == CALLS.keys()
    replies = [await call(client, name, args) for name, args in CALLS.items()]
    assert not any(failed for failed, _ in replies)
    verdict, outcome, profile, status, tick, traces, report, pruning = (r for _, r in replies)
    assert (verdict["decision"], outcome["trust_score"]) == ("refuse", 0.14)
    assert (profile["total_proposals"], status["tick_count"], tick["tick_count"]) == (2, 0, 1)
    assert traces[0]["strength"] == pytest.approx(2.23)
    assert (report["verdict"], pruning["candidates"]) == ("FAIL", [])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_calls_all_eight_tools(mode):
    async with Client(server(), mode=mode) as client:
        await call_all_eight(client)
        assert (await call(client, "codomyrmex.colony_status", {}))[1]["tick_count"] == 1
        failed, result = await call(client, "colony_agent_profile", {})
        assert failed and "agent_id" in result["error"]


class KernelRoute(BaseHTTPRequestHandler):
    def do_POST(self):
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = self.headers["Authorization"] == f"Bearer {self.server.token}"
        tool = self.path.removeprefix("/colony/kernel/")
        result = self.server.tools.call(tool, args) if known else {"error": "unauthorized"}
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())


async def test_with_api_each_call_goes_to_the_daemon_and_its_faults_are_reported():
    with HTTPServer(("127.0.0.1", 0), KernelRoute) as daemon:
        daemon.tools, daemon.token = Tools(ColonyKernel()), "s3cret"
        threading.Thread(target=daemon.serve_forever, args=(0.05,), daemon=True).start()
        api = f"127.0.0.1:{daemon.server_port}"
        async with Client(server("--api", api, COLONY_TOKEN="s3cret")) as client:
            await call_all_eight(client)
            assert daemon.tools.call("colony_status")["tick_count"] == 1
            assert await call(client, "../pause", {}) == (True, {"error": "no tool '../pause'"})
            daemon.token = "rotated"
            failed, result = await call(client, "colony_status", {})
            assert failed and "COLONY_TOKEN" in result["error"] and "s3cret" not in result["error"]
            daemon.shutdown()
            daemon.server_close()
            failed, result = await call(client, "colony_status", {})
            assert failed and f"no answer from the daemon at {api}" in result["error"]
