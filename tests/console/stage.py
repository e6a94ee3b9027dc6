"""The real runtime and server in a thread, so that a test can drive a browser beside them."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import combinations

import httpx2
import trio

from tests.support.browser import expect, visit
from tests.support.colony import PATIENCE
from tests.support.daemon import _CLIENT, bearer
from tests.support.trees import cell, edge, hive, says
from tests.surface.served import served

TOKENS = {f"{role}-0123456789abcdef": (role, role) for role in ("operator", "agent", "reader")}
TOKEN = {role: token for token, (role, _) in TOKENS.items()}

ADD_LOG = {
    "add_nodes": [{"name": "log", "template": "ear"}],
    "add_edges": [{"from": "./echo", "to": "./log", "condition": "hop.route == 'log'"}],
}


def nested(hives, cells):
    """Hives below `/team`, each with a chain of cells."""
    names = [f"h{number}" for number in range(hives)]
    nodes = {"/team": hive(*(edge(".", f"./{name}") for name in ("a", "b", *names)))}
    for name in names:
        chain = [".", *(f"./c{number}" for number in range(cells))]
        nodes[f"/team/{name}"] = hive(*map(edge, chain, chain[1:]))
        nodes |= {f"/team/{name}{path[1:]}": cell("sink") for path in chain[1:]}
    return nodes


class Stage:
    """`http` is the operator's own client."""

    def __init__(self, http):
        self.http, self.url = http, str(http.base_url)

    def get(self, path, /, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, document=None):
        response = self.http.post(path, json=document)
        assert response.is_success, response.text
        return response.json()

    def send(self, text="hello", to="/echo", *, wait=PATIENCE, headers=None, body=None, **hop):
        """`/echo` emits it again with `hop`. Returns the id of the trace."""
        body = says(text) | ({"emit": hop} if hop else {}) | (body or {})
        document = {"target": to, "body": body, "headers": headers}
        return self.post(f"/messages?wait={wait}", document)["message_id"]

    def mutate(self, diff, **members):
        return self.post("/colony/mutations", {"diff": diff, **members})["mutation"]

    def paths(self):
        return [node["path"] for node in self.get("/colony/graph")["graph"]["nodes"]]


@contextmanager
def staged(root, **options):
    """The colony of `tests.surface.served`, which `options` go to."""
    ready, ended = Future(), Future()

    async def run():
        stop = trio.Event()
        async with served(root, **options) as (_, client):
            ready.set_result((client.base_url, trio.lowlevel.current_trio_token(), stop))
            await stop.wait()

    def thread():
        try:
            ended.set_result(trio.run(run))
        except BaseException as error:
            (ended if ready.done() else ready).set_exception(error)

    threading.Thread(target=thread, daemon=True).start()
    url, token, stop = ready.result(PATIENCE)
    try:
        with httpx2.Client(base_url=url, headers=bearer(TOKEN["operator"]), **_CLIENT) as http:
            yield Stage(http)
    finally:
        token.run_sync_soon(stop.set)
        ended.result(PATIENCE)


@contextmanager
def console(browser, url, address="", role=None, **options):
    """A page of the console, once it hears events. A breach of its own policy fails the test."""
    options = {"reduced_motion": "reduce", "viewport": {"width": 1400, "height": 900}} | options
    with visit(browser, "about:blank", **options) as page:
        said = []
        page.on("console", lambda message: said.append(message.text))
        page.goto(f"{url}/ui/{address}")
        if role:
            sign_in(page, TOKEN[role])
        expect(page.get_by_role("status")).to_have_text("Live")
        yield page
    assert not [text for text in said if "Content Security Policy" in text or "Trusted" in text]


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    button(within, name).click()


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def enter(page, address):
    """As a link would, which spares the test a page load."""
    script = "a => { history.pushState(null, '', a); dispatchEvent(new PopStateEvent('popstate')) }"
    page.evaluate(script, f"./{address}")


def item(page, path):
    return page.locator(f'.item[data-path="{path}"]')


def wire(page, source, target):
    return page.locator(f'.wire[data-from="{source}"][data-to="{target}"]')


def boxes(page):
    """Where each item is drawn, in the graph's own units, as (left, top, right, bottom)."""
    found = page.evaluate("""() => [...document.querySelectorAll(".item")].flatMap((item) => {
        const body = item.querySelector(".body:not(.stack)");
        if (!body) return [];
        const { e, f } = item.transform.baseVal[0].matrix;
        const [width, height] = [body.width.baseVal.value, body.height.baseVal.value];
        return [[item.dataset.path, [e, f, e + width, f + height]]];
    })""")
    return {path: tuple(box) for path, box in found}


def misplaced(page):
    """Pairs that overlap although neither holds the other, and nodes outside their hive."""
    faults = []
    for (outer, a), (inner, b) in combinations(sorted(boxes(page).items()), 2):
        if inner.startswith(f"{outer}/"):
            fine = a[0] < b[0] and a[1] < b[1] and b[2] < a[2] and b[3] < a[3]
        else:
            fine = a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
        faults += [] if fine else [(outer, inner)]
    return faults


def drag(page, path, dx, dy):
    """By so many pixels of the window."""
    grip = item(page, path).locator("rect.grip")
    grip.hover()
    box = grip.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy, steps=3)
    page.mouse.up()
