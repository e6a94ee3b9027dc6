"""`colony doctor` asks each provider for the configured model."""

import json

import trio

from tests.support.anthropic_server import anthropic_server
from tests.support.daemon import run_colony
from tests.support.loopback import closed_port, response, serve_raw
from tests.support.openai_server import openai_server
from tests.support.trees import cell, edge, hive, write_tree

KEY = "sk-test-4f9a1c77d2"


async def test_each_model_is_looked_up_and_nothing_is_generated(tmp_path):
    async with (
        openai_server(key=KEY) as gpt,
        anthropic_server(key=KEY) as claude,
        serve_raw(response({"error": f"What is {KEY}?"}, 401)) as echoing,
        serve_raw(response("no", 404)) as bare,
    ):
        gpt.listed += [{"id": "old", "shutdown_date": "2027-01-14"}, {"id": "llama:latest"}]
        claude.listed += [{"id": "gone", "lifecycle": "retired"}]
        closed = f"http://127.0.0.1:{closed_port()}"
        cases = {
            "there": (gpt.params(), "ok", "has it"),
            "tagged": (gpt.params(model="llama"), "ok", "has it"),
            "typo": (gpt.params(model="loopback-modl"), "error", "Did you mean 'loopback-model'?"),
            "ending": (gpt.params(model="old"), "warn", "ends it on 2027-01-14"),
            "claude": (claude.params(), "ok", "has it"),
            "retired": (claude.params(model="gone"), "error", "retired"),
            "key": (
                gpt.params(base_url=echoing.url),
                "error",
                "refuses the key. What is [redacted]?",
            ),
            "bare": (gpt.params(base_url=bare.url), "warn", "lists no models"),
            "down": (gpt.params(base_url=closed), "error", "cannot connect"),
        }
        nodes = {
            f"/{name}": cell("llm", p | {"api_key": "${KEY}"}) for name, (p, *_) in cases.items()
        }
        root = hive(*(edge(".", f"./{name}") for name in cases))
        write_tree(tmp_path, nodes | {"/": root}, None, {"KEY": KEY})
        done = await trio.to_thread.run_sync(lambda: run_colony("doctor", "--json", cwd=tmp_path))
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    for name, (_, status, words) in cases.items():
        assert checks[f"/{name}"]["status"] == status and words in checks[f"/{name}"]["message"]
    assert done.returncode == 1
    assert {request.method for request in (*gpt.requests, *claude.requests)} == {"GET"}
