"""What the tests of served pages share."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.browser import visit
from tests.support.trees import tool_call

CONNECTED = ".phx-connected"
PHONE = {"width": 360, "height": 740}


def headers(row):
    return json.loads(row["headers_json"])


def do(daemon, *ops, to="/web"):
    answer = daemon.post(to, tool_call(*ops), wait=60)
    hop = headers(answer["trace"][-1])["hop"]
    assert "error_code" not in hop and not hop.get("bundle_errors"), answer


def show(daemon, view_id, content, **slots):
    body = {"messages": [], "view_id": view_id, "kind": "component", "content": content, **slots}
    daemon.post("/display", body, hop={"route": "in_view"}, wait=60)


def events(daemon, name):
    """The rows of those that have reached `/terminal`, once there is one."""
    for _ in range(10_000):
        rows = daemon.get("/colony/messages", to_path_prefix="/terminal", limit=1000)["messages"]
        if found := [row for row in rows if headers(row)["hop"].get("event_name") == name]:
            return found
    pytest.fail(f"no event {name}")


def event(daemon, name):
    return events(daemon, name)[0]


def values(daemon, name):
    return [json.loads(row["body_payload"])["event"]["value"] for row in events(daemon, name)]


@contextmanager
def joined(browser, url, **options):
    with visit(browser, url, **options) as tab:
        tab.wait_for_selector(CONNECTED, state="attached")
        yield tab


def use_official_client(tab):
    modules, names = Path(__file__).with_name("node_modules"), ("phoenix", "phoenix_live_view")
    bundles = [modules / name / f"priv/static/{name}.js" for name in names]
    if not all(bundle.exists() for bundle in bundles):
        pytest.skip("the official client is not installed: npm install --prefix tests/liveview")
    start = "new LiveView.LiveSocket('/web/live', Phoenix.Socket, {}).connect()"
    script = "".join(f"{bundle.read_text()}\n;" for bundle in bundles) + start
    tab.route("**/live.js", lambda r: r.fulfill(body=script, content_type="text/javascript"))
