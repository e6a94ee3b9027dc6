"""The signatures are the examples of Standard Webhooks and GitHub, and one from Stripe's SDK."""

import hmac
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import pytest
import trio

from cells.webhook import WebhookCell
from colony.cell import Invalid
from tests.support.colony import boot, boot_cell
from tests.support.daemon import serve
from tests.support.trees import cell, edge, hive, write_tree

NOW = 1614265330
EXAMPLES = {
    "standard": (
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        '{"test": 2432232314}',
        {
            "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
            "webhook-timestamp": str(NOW),
            "webhook-signature": "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        },
    ),
    "github": (
        "It's a Secret to Everybody",
        "Hello, World!",
        {
            "x-hub-signature-256": "sha256="
            "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
        },
    ),
    "stripe": (
        "whsec_example",
        '{"id": "evt_1", "type": "invoice.paid"}',
        {
            "stripe-signature": "t=1614265330,v1="
            "4c7d75a3f6ea6a9f7cc87157f7fe40b2753536f2895c9689dccbf10dfcabf515,v0=00"
        },
    ),
}


@asynccontextmanager
async def hook(root, scheme, now=NOW, **params):
    params = {"mount": "in", "scheme": scheme, "secret": EXAMPLES[scheme][0]} | params
    async with (
        boot_cell(root, cell("webhook", params), clock=lambda: now) as colony,
        serve(colony) as http,
    ):
        yield colony, http


async def post(http, body, headers, path="/in"):
    reply = await http.post(path, content=body, headers=headers | {"host": "hooks.example"})
    return reply.status_code


async def traces(colony):
    return len(await colony.rows("SELECT DISTINCT trace_id FROM message_log"))


def from_github(body, **headers):
    mac = hmac.digest(EXAMPLES["github"][0].encode(), body, "sha256")
    return body, {"x-hub-signature-256": f"sha256={mac.hex()}", **headers}


@pytest.mark.parametrize("scheme", EXAMPLES)
async def test_a_signed_event_starts_one_trace_however_often_it_comes(tmp_path, scheme):
    _, body, headers = EXAMPLES[scheme]

    async def send():
        assert await post(http, body, headers) == 202
        assert await traces(colony) == 1

    async with hook(tmp_path, scheme) as (colony, http):
        assert await post(http, body + " ", headers) == 401
        for name, value in headers.items():
            assert await post(http, body, {k: v for k, v in headers.items() if k != name}) == 401
            assert (
                await post(http, body, headers | {name: value.replace("1", "é").encode() + b"0"})
                == 401
            )
        assert await traces(colony) == 0
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(send)
        assert (await colony.next()).text == body
    async with hook(tmp_path, scheme) as (colony, http):
        headers = headers | {"x-github-delivery": "another"}
        await send()


@pytest.mark.parametrize(("scheme", "off"), [("standard", 301), ("stripe", 301), ("stripe", -301)])
async def test_a_signature_from_another_time_is_refused(tmp_path, scheme, off):
    async with hook(tmp_path, scheme, NOW + off) as (_, http):
        assert await post(http, *EXAMPLES[scheme][1:]) == 401


async def test_stripes_retry_is_signed_anew_and_is_still_the_same_event(tmp_path):
    secret, body, headers = EXAMPLES["stripe"]
    retry = body.replace("}", ', "pending_webhooks": 1}')
    mac = hmac.digest(b"newer", f"{NOW + 9}.{retry}".encode(), "sha256").hex()
    async with hook(tmp_path, "stripe", secret="newer", previous_secret=secret) as (colony, http):
        assert await post(http, body, headers) == 202
        assert await post(http, retry, {"stripe-signature": f"t={NOW + 9},v1={mac}"}) == 202
        assert (await colony.next()).hop == {"event_id": "evt_1", "event_type": "invoice.paid"}
        assert await traces(colony) == 1


async def test_what_is_too_large_unreadable_or_misdirected_starts_nothing(tmp_path):
    async with hook(tmp_path, "github", max_bytes=10) as (colony, http):
        assert await post(http, *from_github(b"x" * 11)) == 413
        assert await post(http, *from_github(b"\xff")) == 400
        assert await post(http, *from_github(b"x"), "/in/more") == 404
        assert (await http.get("/in")).status_code == 405
        assert await traces(colony) == 0
        assert await post(http, *from_github(b"x" * 10)) == 202


async def test_over_a_call_edge_each_event_is_a_conversation(tmp_path):
    params = {"mount": "in", "scheme": "github", "secret": EXAMPLES["github"][0]}
    wiring = hive(edge("./hook", "./sink", "hop.event_type == 'issues'", call=True))
    write_tree(tmp_path, {"/": wiring, "/hook": cell("webhook", params), "/sink": cell("sink")})
    payloads = ['{"params": {"a": "é & b"}}', "{}"]
    async with boot(tmp_path) as colony, serve(colony, hosts=["hooks.example"]) as http:
        for payload in payloads:
            form = urlencode({"payload": payload}).encode()
            assert await post(http, *from_github(form, **{"x-github-event": "issues"})) == 202
        heard = [await colony.next() for _ in payloads]
    assert [(h.text, list(h.body)) for h in heard] == [(p, ["messages"]) for p in payloads]
    assert [h.context["channel"] for h in heard] == [f"hook:{h.hop['event_id']}" for h in heard]


@pytest.mark.parametrize(
    ("scheme", "secret"), [("github", ""), ("standard", "whsec_"), ("standard", "not base64!")]
)
def test_a_secret_that_cannot_sign_is_refused(scheme, secret):
    with pytest.raises(Invalid, match="secret: must"):
        WebhookCell.parse({"mount": "in", "scheme": scheme, "secret": secret})
