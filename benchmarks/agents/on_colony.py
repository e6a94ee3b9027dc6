"""The daemon, with its default settings, asked over HTTP. Usage: on_colony.py PROVIDER FOLDER

The peers are called as libraries, so only Colony pays for a server in front of the agent. This
process is the user's client: its time counts, and its CPU does not.
"""

import asyncio
import inspect
import json
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import workload
from client import connect

EDGES = [("chat", "support"), ("support", "model"), ("support", "orders")]
TOOL = f"from colony.sdk import tool\n\n@tool(read_only=True)\n{inspect.getsource(workload.order)}"


def write_tree(root, provider):
    edges = [{"from": f"./{a}", "to": f"./{b}", "call": True} for a, b in EDGES]
    model = {"model": workload.MODEL, "api_key": workload.API_KEY, "base_url": provider}
    cells = {
        ".": ("hive", {"graph": {"edges": edges}}),
        "chat": ("chat", {"mount": "chat"}),
        "support": ("agent", {"instructions": workload.INSTRUCTIONS}),
        "model": ("llm", {"provider": "openai", **model}),
        "orders": ("python", {"file": "orders.py"}),
    }
    for name, (kind, params) in cells.items():
        (root / "main" / name).mkdir(parents=True)
        config = {"cell": {"type": kind}, "params": params}
        (root / "main" / name / "config.json").write_text(json.dumps(config))
    (root / "main/orders/orders.py").write_text(TOOL)


class Chat:
    def __init__(self, client):
        self.client = client

    async def ask(self, text):
        return (await self.client.complete(messages=[{"role": "user", "content": text}]))["content"]

    async def stream(self, text):
        async for delta in self.client.deltas(messages=[{"role": "user", "content": text}]):
            yield delta.get("content") or ""


def wait_for(daemon, port):
    while daemon.poll() is None:
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/chat/v1/models"):
            return
        time.sleep(0.05)
    raise SystemExit(f"the daemon ended with {daemon.returncode}")


def main(provider, root):
    if not (root / "main").exists():
        write_tree(root, provider)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    @asynccontextmanager
    async def chat(conversation):
        headers = [f"x-conversation-id: {conversation}"]
        async with connect(f"http://127.0.0.1:{port}/chat/v1", headers) as client:
            yield Chat(client)

    flags = ["--root", root, "--log-level", "warn", "--api", f"127.0.0.1:{port}"]
    command = [sys.executable, "-m", "colony", *flags]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as daemon:
        try:
            wait_for(daemon, port)
            asyncio.run(workload.serve(chat, daemon.pid))
        finally:
            daemon.terminate()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
