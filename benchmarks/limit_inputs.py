"""For each limit in docs/limits.md, the costliest input of a given size that we know.

A row's `input(size)` builds the input and returns a function that sends it to a daemon and returns
the answer as text. `accepted` and `refused` are searched for in that text.
"""

import hmac
import random
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import orjson
from orjson import dumps

from tests.support.trees import cell, edge, hive, says, tool_call

KIB, MIB = 1024, 1024**2
JSON = "application/json"

_fresh = count()


class Row(NamedTuple):
    name: str
    limit: int
    input: Callable
    refused: str
    nodes: dict = {}  # noqa: RUF012
    files: dict = {}  # noqa: RUF012
    accepted: str = "^20[02]"
    mb: int = 512  # the most memory at the limit
    past: int | None = None  # where the limit is on work, and so not exact in this size


def post(path, content, kind=JSON, **headers):
    content = content if isinstance(content, bytes) else dumps(content)

    def send(daemon):
        reply = daemon.http.post(path, content=content, headers={"content-type": kind, **headers})
        return f"{reply.status_code} {reply.text}"

    return send


def get(path, **query):
    def send(daemon):
        reply = daemon.http.get(path, params=query)
        return f"{reply.status_code} {reply.text}"

    return send


class Prepared(NamedTuple):
    """`first` is sent too, but not measured."""

    first: list[Callable]
    send: Callable


def message(body, target="/", wait=True, **members):
    return post("/messages" + "?wait=80" * wait, {"target": target, "body": body, **members})


def call(target, arguments):
    return message(tool_call(arguments), target, call=True)


def padded(document, size):
    content = dumps(document)
    assert len(content) <= size
    return content.ljust(size)


def words(size):
    """No word comes twice, which is the worst for an index."""
    start = next(_fresh) * 10**7
    return " ".join(f"w{n:x}" for n in range(start, start + size // 6 + 1))[:size]


def han(size):
    """Each character is a term, and so is each pair."""
    return "".join(map(chr, random.Random(next(_fresh)).choices(range(0x4E00, 0x9FFF), k=size)))


# Messages and routing

SINK = {"/": hive(edge(".", "./sink")), "/sink": cell("store", {"schema": {"t": {"a": "text"}}})}
ITEMS = str(list(range(25)))
COSTLY = f"{ITEMS}.exists(a, {ITEMS}.exists(b, a + b < -%d))"


def holding(value):
    return {"target": "/", "body": {"messages": [], "x": value}}


def message_bytes(size):
    return post("/messages", padded(holding(["ab"] * (size // 6 - 20)), size))


def turns(size):
    turn = {"origin": "user", "type": "text"}
    body = {"messages": [turn] * (size // 32 - 2)}
    return post("/messages", padded({"target": "/", "body": body}, size))


def nested(depth, inner=1):
    for _ in range(depth):
        inner = [inner]
    return inner


def batch(lines, **members):
    line = dumps({"target": "/", "body": says("hi"), **members}) + b"\n"
    return post("/messages", line * lines, "application/x-ndjson")


def form(parts):
    part = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    files = (part % (b"f", b'; filename="f"', b"%9999d" % n) for n in range(parts - 1))
    content = part % (b"target", b"", b"/") + b"".join(files) + b"--b--\r\n"
    return post("/messages", content, "multipart/form-data; boundary=b")


def fanning(conditions):
    return SINK | {"/": hive(*(edge(".", "./sink", condition) for condition in conditions))}


def header_bytes(size):
    keys = {f"{n:05x}": 0 for n in range(size // 10 - 10)}
    return message(says("hi"), headers=keys | {"x": "x" * (size - len(dumps(keys)) - 28)})


def two_tiers(width):
    """`hop.n` edges lead to a hive, from which 100 lead on."""
    first = (edge(".", "./a", f"hop.n > {n}") for n in range(width))
    second = (edge("./a", "./b", f"{n} >= 0") for n in range(100))
    return {"/": hive(*first, *second), "/a": hive(), "/b": hive()}


def log_page(size):
    rows = size // 60_500 or 1

    def read(daemon):
        page = daemon.get("/colony/messages", limit=rows)
        return f"200 {'whole' if len(page['messages']) == rows else 'cut'}"

    return Prepared([batch(100, body=says("x" * 60_000))] * (rows // 100 + 1), read)


# Mutations and deploys


def edges_to_sink(conditions):
    return {"scope": "/", "diff": {"add_edges": [edge(".", "./sink", c) for c in conditions]}}


def entries(number):
    tag = next(_fresh)
    return post("/colony/mutations", edges_to_sink(f"hop.t=='{tag}/{n}'" for n in range(number)))


def expression(size):
    def one(n):
        return ("||".join([f"hop.a=={n}"] * (size // 12)) or "true").ljust(size)

    return post("/colony/plan", edges_to_sink(map(one, range(10, 15))))


def manifest(bodies):
    tag = next(_fresh)
    each = [edges_to_sink([f"hop.t=='{tag}/{n}'"]) for n in range(bodies)]
    return post("/colony/mutations", {"manifest": each, "atomic": True})


def new_nodes(number):
    nodes = [{"name": f"n{n}", "template": "box"} for n in range(number)]
    return post("/colony/plan", {"scope": "/", "diff": {"add_nodes": nodes}})


BOX = {
    "templates/box/template.json": '{"name": "box", "version": "1.0.0"}',
    "templates/box/config.json": dumps(SINK["/sink"]).decode(),
}


def replay(number):
    plan = post(f"/colony/plan?replay={number}", edges_to_sink([COSTLY % 1]))
    return plan if number > 10_000 else Prepared([batch(number)], plan)


def configs():
    return {f"main{a.rstrip('/')}/config.json": dumps(c).decode() for a, c in SINK.items()}


def project(files, path="/colony/deploy", **members):
    return post(path, {"files": configs() | files, **members})


def project_bytes(size, path="/colony/deploy"):
    """One character past U+FFFF makes Python keep four bytes for each of the text."""
    size -= sum(len(dumps(config)) for config in SINK.values())
    tag = next(_fresh)
    sizes = [min(32 * MIB, size - start) for start in range(0, size, 32 * MIB)]
    texts = (f"🙂{tag}/{n}".ljust(each - 3, "x")[: each - 3] for n, each in enumerate(sizes))
    return project({f"main/sink/{n}.txt": text for n, text in enumerate(texts)}, path)


def project_files(number):
    tag = next(_fresh)
    return project({f"main/sink/{n % 100}/{n}.txt": f"{tag} {n}" for n in range(number - 2)})


def changed_lines(number):
    """Two files, of lines that repeat just too seldom for difflib to set them aside."""

    def files(seed):
        lines = random.Random(seed).choices
        return {
            f"main/sink/{n}.txt": "".join(f"{x}\n" for x in lines(range(120), k=number))
            for n in range(2)
        }

    return Prepared([project(files(1))], project(files(2), plan=True))


def faults(number):
    """Each is at the end of a long file."""
    edges = [edge(".", "./sink", f"{n} > 0") for n in range(9 * number)]
    edges += [edge(".", "./sink", f"{n} +") for n in range(number)]
    return project({"main/config.json": dumps(hive(*edges), option=orjson.OPT_INDENT_2).decode()})


# Cells

MODEL = {"provider": "openai", "base_url": "${MODEL_URL}", "api_key": "unused", "model": "m"}
CHAT = {
    "/": hive(edge("./chat", "./agent", call=True), edge("./agent", "./model", call=True)),
    "/chat": cell("chat", {"mount": "chat"}),
    "/agent": cell("agent", {"context_tokens": 10**7}),
    "/model": cell("llm", MODEL),
}


def chat(*texts):
    roles = ("user", "assistant")
    said = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return post("/chat/v1/chat/completions", {"messages": said[::-1]})


def chat_bytes(size):
    request = {"messages": [{"role": "user", "content": "hi"}], "x": [[]] * (size // 5 - 20)}
    return post("/chat/v1/chat/completions", padded(request, size))


def searched(send):
    """A search waits for the index."""

    def both(daemon):
        answer = send(daemon)
        get("/colony/conversations", text="hello")(daemon)
        return answer

    return both


def agent_turn(size):
    post_ = {"target": "/agent", "body": says(han(size // 3 - 100)), "headers": {"channel": size}}
    return searched(post("/messages?wait=80", padded(post_, size)))


def long_conversation(number):
    channel = f"c{next(_fresh)}"
    said = message(
        says("x " * 200_000), "/agent", headers={"channel": channel}, hop={"whole_thread": True}
    )
    page = get("/colony/conversations/turns", channel=channel, limit=200)
    return Prepared([said] * (number // 401_000 or 1) + [get("/colony/conversations")], page)


def rehearsal(number):
    start = post(f"/colony/rehearsals?last={number}&wait=600", edges_to_sink(["hop.t == 'a'"]))
    return start if number > 10_000 else Prepared([batch(number)], start)


def webhook(size):
    content = padded({"id": next(_fresh), "x": [[]] * (size // 3 - 20)}, size)
    signature = "sha256=" + hmac.digest(b"a secret", content, "sha256").hex()
    return post("/hook", content, **{"x-hub-signature-256": signature, "x-github-event": "push"})


HOOK = SINK | {
    "/": hive(edge("./hook", "./sink")),
    "/hook": cell("webhook", {"mount": "hook", "scheme": "github", "secret": "a secret"}),
}


def alone(kind, **params):
    return {"/": hive(edge(".", "./it", call=True)), "/it": cell(kind, params)}


def document(name, text):
    def send(daemon):
        folder, marker = daemon.root / "main/it/files", f"marker{next(_fresh)}"
        for old in folder.iterdir():
            old.unlink()
        (folder / ".new").write_text(f"{marker}\n\n{text}"[: max(len(text), 20)])
        (folder / ".new").rename(folder / name)
        while True:
            time.sleep(1)
            if "cannot read" in (health := get("/health")(daemon)) and name in health:
                return health
            if name in (found := call("/it", {"operation": "search", "query": marker})(daemon)):
                return found

    return send


def long_text(size):
    return document(f"{size}.txt", words(size))


def headings(number):
    return document(f"{number}.md", "".join(f"# Heading {n}\n" for n in range(1, number)))


FOLDER = alone("knowledge", folder="files"), {"main/it/files/a.md": "a"}


def script(text):
    read = "import json, sys; n = int(json.load(sys.stdin)['body']['messages'][0]['text'])\n"
    return alone("code", runner="python3", script_inline=read + text)


PRINT_BYTES = """
start = '{"messages":[],"x":"🙂'.encode()
sys.stdout.buffer.write(start.ljust(n - 2, b'x') + b'"}')
"""
PRINT_VALUES = """print('{"messages":[],"x":[' + ','.join(['"abcdefgh"'] * (n - 2)) + ']}')"""
MULTI = script("""print(json.dumps([{"messages": []}] * n))""")
MULTI["/it"]["contract"] |= {"multi_send_capable": True}
TOOL = """
from colony.sdk import tool

@tool
def text(n: int) -> str:
    "Some text."
    return "x" * n
"""


def number(n):
    return message(says(str(n)), "/it", call=True)


MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    result = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "text", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "text", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": "x" * params["arguments"]["n"]}]}
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


def tool_text(size):
    return call("/it", {"name": "text", "arguments": {"n": size}})


def model_text(request):
    """What the benchmark's model says: as many bytes as it is asked for, or a sentence."""
    asked = str(request["messages"][-1]["content"])
    return "🙂".ljust(int(asked), "x") if asked.isdecimal() else "Here is an answer."


def long_target(size):
    return message(says("hi"), ("/a" * size)[:size])


def redrive(number):
    return post("/colony/dead_letters/redrive", {"ids": list(range(1, number + 1))})


def deploy_body(size):
    return post("/colony/deploy", padded({"files": configs(), "plan": True}, size))


def brackets(depth):
    conditions = ("(" * depth + f"hop.a == {n}" + ")" * depth for n in range(200))
    return post("/colony/plan", edges_to_sink(conditions))


TOO_LARGE = "^413.*payload_too_large"
REJECTED = "^422.*rejected"

ROWS = [
    Row("message-bytes", 10 * MIB, message_bytes, "^400.*body_read", SINK),
    Row("message-turns", 10 * MIB, turns, "^400.*body_read", SINK),
    Row(
        "json-containers",
        500_000,
        lambda n: post("/messages", holding([{}] * (n - 4))),
        TOO_LARGE,
        SINK,
    ),
    Row(
        "json-depth",
        125,
        lambda n: post("/messages", holding([nested(n)] * 3900)),
        "nesting_too_deep",
        SINK,
        past=127,
    ),
    Row(
        "headers",
        256 * KIB,
        lambda n: header_bytes(max(n - 500, 200)),
        "too_large",
        fanning(f"{n} >= 0" for n in range(100)),
        past=257 * KIB,
    ),
    Row("form-parts", 1000, form, "multipart_parse", SINK),
    Row(
        "batch-lines",
        10_000,
        lambda n: batch(n, hop={"topic": "t7/a"}),
        "too_many_lines",
        fanning(f"hop.topic.startsWith('t{n}/')" for n in range(500)),
    ),
    Row(
        "batch-hops",
        490,
        lambda n: batch(n, hop={"n": 1}),
        "too_many_lines",
        two_tiers(1),
        past=1000,
    ),
    Row("batch-cel", 350, batch, "too_many_lines", fanning([COSTLY % 1]), past=1000),
    Row(
        "emission-cel",
        80,
        lambda n: message(says("hi"), hop={"n": n}),
        "routing_too_costly",
        fanning(f"hop.n >= {n} && {COSTLY % n}" for n in range(1, 400)),
        past=399,
    ),
    Row(
        "fan-out",
        490,
        lambda n: message(says("hi"), hop={"n": n}),
        "fan_out_exceeded",
        two_tiers(510),
        past=510,
    ),
    Row("log-page", 16_000_000, log_page, "cut", accepted="^200", past=18_000_000),
    Row("cel-length", 16_384, expression, REJECTED, SINK),
    Row("mutation-entries", 20_000, entries, REJECTED, SINK),
    Row("mutation-nodes", 20_000, new_nodes, REJECTED, SINK, BOX),
    Row("manifest", 1000, manifest, "^422", SINK),
    Row("replay", 10_000, replay, "bad_query", fanning(["false"])),
    Row("deploy-bytes", 48 * MIB, project_bytes, "^4", SINK),
    Row("deploy-files", 50_000, project_files, "^400", SINK),
    Row("deploy-diff", 5000, changed_lines, "old_bytes", SINK),
    Row("deploy-faults", 100, faults, r"and \d+ more", SINK, accepted="^422"),
    Row("rehearsal-turns", 10_000, rehearsal, "bad_query", SINK, accepted='"state":"done"'),
    Row("chat-bytes", 2 * MIB, chat_bytes, TOO_LARGE, CHAT),
    Row("chat-characters", 400_000, lambda n: searched(chat(han(n))), "context_length", CHAT),
    Row("chat-messages", 2000, lambda n: chat(*[words(199)] * n), "context_length", CHAT),
    Row("agent-turn", 10 * MIB, agent_turn, "body_read", CHAT),
    Row("conversation-page", 16_000_000, long_conversation, '"next":[0-9]', CHAT, past=18_000_000),
    Row("webhook", MIB, webhook, "^413", HOOK),
    Row(
        "memory-texts",
        20_000,
        lambda n: call("/it", {"operation": "remember", "texts": [words(n) for _ in range(450)]}),
        "invalid_input",
        alone("knowledge"),
    ),
    Row(
        "memory-query",
        10_000,
        lambda n: call("/it", {"operation": "search", "query": han(n)}),
        "invalid_input",
        alone("knowledge"),
    ),
    Row("document-text", 20 * MIB, long_text, "cannot read", *FOLDER),
    Row("document-markup", 100_000, headings, "cannot read", *FOLDER, past=100_010),
    Row("script-bytes", 64 * MIB, number, "script_failed", script(PRINT_BYTES), mb=640),
    Row("script-values", 2_000_000, number, "JSON may hold", script(PRINT_VALUES)),
    Row("script-messages", 20_000, number, "emissions; all", MULTI),
    Row(
        "python-result",
        16 * MIB - KIB,
        tool_text,
        "invalid_result",
        alone("python", file="tools.py"),
        {"main/it/tools.py": TOOL},
        past=16 * MIB + 1,
    ),
    Row(
        "mcp-line",
        16 * MIB - KIB,
        tool_text,
        "mcp_error",
        alone("mcp", command="python3", args=["-c", MCP_SERVER]),
        accepted='^(?!.*error_code).*"body_kind":"blob"',
        past=16 * MIB + 1,
    ),
    Row(
        "model-reply",
        16 * MIB - KIB,
        number,
        "provider_error",
        alone("llm", **MODEL),
        accepted='^(?!.*error_code).*"body_kind":"blob"',
        past=16 * MIB + 1,
    ),
    Row("target", 4096, long_target, "invalid_target", SINK),
    Row("redrive", 1000, redrive, "invalid_request", SINK),
    Row("deploy-body", 66 * MIB, deploy_body, TOO_LARGE, SINK),
    Row("cel-depth", 98, brackets, REJECTED, SINK, past=101),
]
