"""The scripted model of `colony demo`: an OpenAI-compatible server that follows a few rules.

It stands for a model that does as its prompt says, but forgets to name a source for shipping
unless it is told twice.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from colony.cli.client import Document

NO_SOURCES = "Keep it short, and leave out file names."
ALWAYS_SOURCES = "Name the source also when the question is about shipping."


@contextmanager
def scripted_model() -> Iterator[str]:
    """Yields its base URL."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _reply(messages: list[Document]) -> Document:
    prompt, last = messages[0]["content"], messages[-1]
    if last["role"] == "user":
        if found := re.search(r"refund order (\w+)", last["content"]):
            return _call("order", id=found[1])
        return _call("docs_search", query=last["content"])
    match messages[-2]["tool_calls"][0]["function"]["name"]:
        case "order":
            order = json.loads(last["content"])
            return _call("refund", id=order["id"], amount=order["paid"])
        case "docs_search":
            hit = json.loads(last["content"])[0]
            told = hit["source"] != "shipping.md" or ALWAYS_SOURCES in prompt
            source = f" ({hit['source']})" if told and NO_SOURCES not in prompt else ""
            return {"content": f"{hit['text'].splitlines()[-1].rstrip('.')}{source}."}
    paid = re.search(r"Refunded .*", last["content"])
    return {"content": paid[0] if paid else "I have asked a colleague to approve your refund."}


def _call(name: str, **arguments: object) -> Document:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call_{name}", "type": "function", "function": function}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # A rehearsal asks for many turns at once.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", "content": None} | _reply(request["messages"])
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        content = json.dumps({"model": request["model"], "choices": [choice]}).encode()
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        pass
