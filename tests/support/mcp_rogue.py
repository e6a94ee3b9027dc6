"""An MCP server written from the wire protocol, for the faults that the SDK would not commit.

As a program it serves stdio, and each tool's name says how it misbehaves.
"""

import json
import os
import signal
import sys
from pathlib import Path

PAGES = {None: (["echo"], "2"), "2": (["die", "freeze"], ""), "": (["noisy", "change"], "2")}


class Rogue:
    def __init__(self, modern=False):
        self.modern = modern
        self.pages = dict(PAGES)
        self.calls = []

    def answer(self, request):
        """The response to a request; `None` for anything else."""
        if "id" not in request or "method" not in request:
            return None
        outcome = self._outcome(request["method"], request.get("params") or {})
        if self.modern and "result" in outcome:
            outcome["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return {"jsonrpc": "2.0", "id": request["id"], **outcome}

    def _outcome(self, method, params):
        offers = {"capabilities": {"tools": {"listChanged": True}}}
        if method == "initialize" and not self.modern:
            info = {"name": "rogue", "version": "1"}
            return {"result": {"protocolVersion": "2024-11-05", "serverInfo": info, **offers}}
        if method == "server/discover" and self.modern:
            return {"result": {"supportedVersions": ["2026-07-28"], **offers}}
        if method == "tools/list":
            names, cursor = self.pages[params.get("cursor")]
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            return {"result": {"tools": tools, "nextCursor": cursor}}
        if method != "tools/call":
            return {"error": {"code": -32601, "message": "Method not found"}}
        self.calls.append(params["name"])
        if params["name"] == "refuse":
            return {"error": {"code": -32602, "message": f"bad key {os.environ.get('API_KEY')}"}}
        if params["name"] == "malformed":
            return {"result": {"content": 5}}
        text = json.dumps({"pid": os.getpid(), **params["arguments"]})
        return {"result": {"content": [{"type": "text", "text": text}], "vendor": 1}}


def main(down_while):
    if down_while and Path(down_while[0]).exists():
        sys.exit(f"cannot log in with {os.environ.get('API_KEY')}")
    rogue = Rogue()
    for line in sys.stdin:
        request = json.loads(line)
        match request.get("method") == "tools/call" and request["params"]["name"]:
            case "die":
                os._exit(3)
            case "freeze":
                Path(request["params"]["arguments"].get("mark", os.devnull)).write_text("x")
                signal.pause()
            case "noisy":
                note = {"level": "info", "data": "x"}
                frame = {"jsonrpc": "2.0", "method": "notifications/message", "params": note}
                print("Listening!", "[1]", '{"a": 1}', "x" * (17 << 20), sep="\n")
                print(*[json.dumps(frame)] * 500, sep="\n")
                print("e" * 1_000_000, file=sys.stderr)
                print(json.dumps({"jsonrpc": "2.0", "id": "p", "method": "ping"}), flush=True)
                assert json.loads(next(sys.stdin)) == {"jsonrpc": "2.0", "id": "p", "result": {}}
            case "huge":
                request["params"]["arguments"]["padding"] = "x" * (17 << 20)
            case "change":
                rogue.pages[None] = (["echo", "fresh"], None)
                print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
        if response := rogue.answer(request):
            print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
