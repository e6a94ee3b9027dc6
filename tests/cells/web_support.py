"""A `web` cell behind the real server, and a client that speaks Phoenix channels to it."""

import json
import re
from contextlib import asynccontextmanager

import trio
from trio_websocket import open_websocket_url

from colony.cell import Cell, Lifetime, Mount
from colony.toolkit.voice_calls import CallRefused
from tests.support.colony import PATIENCE, NoParams, boot
from tests.support.daemon import serve
from tests.support.trees import cell, edge, hive, tool_call, write_tree

TOPIC = "lv:surface-cell"


def define(name, template, *props, **keys):
    schema = dict.fromkeys(props, "text")
    return {
        "op": "component.define",
        "name": name,
        "template": template,
        "prop_schema": schema,
    } | keys


def create(id_, component, parent=None, ord=0, **props):
    place = {"id": id_, "component": component, "parent": parent, "ord": ord}
    return {"op": "object.create", **place, "props": props}


def update(id_, **props):
    return {"op": "object.update", "id": id_, "props": props}


def page(route, root, **keys):
    return {"op": "page.set", "route": route, "root": root, **keys}


PAGE = (
    define("box", "<div>{{label}}{{children}}</div>", "label"),
    define("line", "<p>{{text}}</p>", "text", "other", editable=["text"]),
    create("root", "box"),
    create("a", "line", "root", 0, text="A"),
    create("b", "line", "root", 1, text="B"),
    page("/", "root", title="Home"),
)


def web_tree(root, nodes=None, **params):
    wiring = {"/": hive(edge("./cell", "./sink")), "/sink": cell("sink")}
    return write_tree(
        root, wiring | {"/cell": cell("web", {"mount": "web"} | params)} | (nodes or {})
    )


def html_of(tree):
    assert len(tree["s"]) == len(tree.keys() - {"s", "t"}) + 1
    return tree["s"][0] + "".join(tree[str(i)] + text for i, text in enumerate(tree["s"][1:]))


class Web:
    def __init__(self, colony, http):
        self.colony, self.http = colony, http

    async def ask(self, *ops, to="/cell"):
        return await self.colony.call(tool_call(*ops), to)

    async def do(self, *ops, to="/cell"):
        reply = await self.ask(*ops, to=to)
        assert "error_code" not in reply.hop and not reply.hop.get("bundle_errors"), reply.body
        return reply

    async def shown(self, path="/web/"):
        """What is inside the page's container."""
        document = (await self.http.get(path)).raise_for_status().text
        return re.search(r"data-phx-main[^>]*>(.*)</div>\n</body>", document, re.S)[1]

    async def token(self, path="/web/"):
        return re.search('data-phx-session="(.*?)"', (await self.http.get(path)).text)[1]

    @asynccontextmanager
    async def socket(self, mount="web", **options):
        url = f"ws://{self.http.base_url.netloc.decode()}/{mount}/live/websocket?vsn=2.0.0"
        async with open_websocket_url(url, **{"max_message_size": 2**26} | options) as socket:
            yield Channel(socket)

    @asynccontextmanager
    async def viewer(self, path="/web/", **options):
        async with self.socket(**options) as channel:
            channel.token = await self.token(path)
            joined = await channel.join(channel.token, f"http://example.org{path}?q=1")
            channel.tree = joined["response"]["rendered"]
            yield channel


class Channel:
    def __init__(self, socket):
        self.socket, self.refs, self.pushes = socket, 0, []

    async def frame(self):
        with trio.fail_after(PATIENCE):
            data = await self.socket.get_message()
        return json.loads(data) if isinstance(data, str) else data

    async def ask(self, event, payload, topic=TOPIC):
        """The reply's payload. What is pushed before it waits in `pushes`."""
        self.refs += 1
        await self.socket.send_message(json.dumps(["1", str(self.refs), topic, event, payload]))
        while (frame := await self.frame())[:4] != ["1", str(self.refs), topic, "phx_reply"]:
            self.pushes.append(frame)
        return frame[4]

    async def join(self, session, url, topic=TOPIC):
        return await self.ask("phx_join", {"session": session, "url": url}, topic)

    async def event(self, name, value):
        return await self.ask("event", {"type": "click", "event": name, "value": value})

    async def push(self):
        return self.pushes.pop(0) if self.pushes else await self.frame()

    async def diff(self):
        *head, diff = await self.push()
        assert head == ["1", None, TOPIC, "diff"]
        self.tree = diff if "s" in diff else self.tree | diff
        return diff

    async def heard_nothing(self):
        await self.ask("heartbeat", {}, "phoenix")
        return not self.pushes


@asynccontextmanager
async def web(root, *ops, nodes=None, cell_types=None, **params):
    """Enter it again with the same `root` for a restart."""
    if not (root / "main").exists():
        web_tree(root, nodes, **params)
    async with boot(root, cell_types) as colony, serve(colony) as http:
        running = Web(colony, http)
        await (running.do(*ops) if ops else running.ask({"op": "query"}))
        yield running


@asynccontextmanager
async def web_with_parrot(root, *ops):
    """Beside a cell at the mount `voice` that sends back all it hears.

    Also yields, by session, an event that is set when that call has ended.
    """
    ended, mounted, pcm = {}, trio.Event(), {"sample_rate": 16000}

    class Parrot(Cell):
        params_class = NoParams
        lifetime = Lifetime.LONG_RUNNING

        async def handle(self, delivery):
            return []

        async def run(self, *, task_status):
            with self.context.mount(Mount("voice", None, self)):
                mounted.set()
                task_status.started()
                await trio.sleep_forever()

        def dial(self, session, options):
            if options.get("mode") == "shout":
                raise CallRefused("no such mode")

            async def call(line):
                over = ended[session] = trio.Event()
                try:
                    hello = {"type": "hello", "session_id": session, "options": options}
                    await line.send(hello | {"audio_in": pcm, "audio_out": pcm})
                    while True:
                        match frame := await line.receive():
                            case bytes():
                                await line.send(frame)
                            case {"type": "close"}:
                                await line.close(4409, "taken")
                            case {"type": "crash"}:
                                raise RuntimeError("asked to")
                            case _:
                                await line.send({"type": "partial", "text": frame["type"]})
                finally:
                    over.set()

            return call

    nodes = {"/parrot": cell("parrot")}
    async with web(root, *ops, nodes=nodes, cell_types={"parrot": Parrot}) as site:
        # Cells start side by side, so the web cell may have answered first.
        with trio.fail_after(PATIENCE):
            await mounted.wait()
        yield site, ended


def ok(response=None):
    return {"status": "ok", "response": response or {}}


def error(reason):
    return {"status": "error", "response": {"reason": reason}}
