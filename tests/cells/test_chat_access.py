"""Who may chat, as whom, and how much."""

import pytest
import trio

from cells.chat import ChatCell
from colony.cell import Invalid
from colony.surface.access import Access
from tests.cells.chat_support import COMPLETIONS, chat, contents, error, post, refusal, said
from tests.support.daemon import bearer

KEYS = {"web": "key-of-web", "app": "key-of-app"}
TOKEN = "operator-token-0123456789"
PROXIED = {"host": "shop.example", "x-forwarded-for": "203.0.113.7"}


def person(running, index=-1):
    return running.callee.asked[index].message.context["user_id"]


async def test_key_opens_the_chat_and_nothing_else(tmp_path):
    async with chat(tmp_path, keys=KEYS, tokens={TOKEN: ("operator", "admin")}) as running:
        http, key = running.http, bearer("key-of-web")
        assert said(await post(http, "hi", headers=key | PROXIED))
        assert (await http.get("/colony/graph", headers=key)).status_code == 401
        assert (await http.post("/messages", headers=key, json={})).status_code == 401
        for wrong in ({}, bearer("key-of-we"), bearer(TOKEN)):
            assert refusal(await post(http, "hi", headers=wrong)) == (401, "invalid_api_key")
            for path in ("v1/models", "conversations/c"):
                assert refusal(await http.get(f"/chat/{path}", headers=wrong))[0] == 401
        assert "key-of" not in (await http.get("/chat/")).text
        assert "key-of" not in str(await running.colony.rows("SELECT * FROM message_log"))


async def test_key_passes_the_host_check_for_its_mount_alone(tmp_path):
    async with chat(tmp_path, keys=KEYS) as running:
        headers = bearer("key-of-web") | PROXIED
        assert said(await post(running.http, "hi", headers=headers))
        assert (await running.http.get("/colony/graph", headers=headers)).status_code == 403


async def test_conversation_is_private_to_its_key_and_user(tmp_path):
    askers = [("web", "a", "b:c"), ("web", "a:b", "c"), ("web", "z", "b:c"), ("app", "a", "b:c")]
    askers += [("web", "", "a:b:c"), ("web", "", "b:c")]
    async with chat(tmp_path, keys=KEYS) as running:
        for number, (key, user, name) in enumerate(askers):
            await post(running.http, f"n{number}", name, bearer(KEYS[key]), user=user)
        for number, (key, user, name) in enumerate(askers):
            found = await running.http.get(
                f"/chat/conversations/{name}", params={"user": user}, headers=bearer(KEYS[key])
            )
            assert contents(found) == [f"n{number}", f"You said: n{number}"]
    assert len({asked.message.context["channel"] for asked in running.callee.asked}) == len(askers)


async def test_chat_without_keys_serves_only_its_own_machine(tmp_path):
    tokens = {TOKEN: ("operator", "admin")}
    async with chat(tmp_path, tokens=tokens, hosts=["shop.example"]) as running:
        assert said(await post(running.http, "hi", headers=bearer("any"), user="ada"))
        assert person(running) == "chat:ada"
        marks = [{name: value} for name, value in PROXIED.items()] + [{"forwarded": "for=x"}]
        for mark in marks:
            assert refusal(await post(running.http, "hi", headers=mark)) == (403, "local_only")


def test_listener_beyond_loopback_and_a_bare_nginx_are_not_local():
    headers = {"host": "127.0.0.1:7777"}
    assert Access().is_local(headers, "1.1")
    assert not Access().is_local(headers, "1.0")
    assert not Access(loopback=False).is_local(headers, "1.1")


async def test_other_sites_pages_need_allow_origins(tmp_path):
    async with chat(tmp_path, allow_origins=["https://shop.example"]) as running:
        http, shop = running.http, {"origin": "https://shop.example"}
        foreign = await post(http, "hi", headers={"origin": "https://evil.example"})
        assert refusal(foreign) == (403, "foreign_origin") and not running.callee.asked
        asking = shop | {"access-control-request-headers": "authorization"}
        before = await http.options(COMPLETIONS, headers=asking)
        assert before.headers["access-control-allow-headers"] == "authorization"
        for reply in (
            before,
            await post(http, "hi", headers=shop),
            await post(http, "", headers=shop),
        ):
            assert reply.headers["access-control-allow-origin"] == "https://shop.example"
        assert (await http.get("/colony/graph", headers=shop)).status_code == 403


async def test_visitor_has_a_signed_identity_that_outlives_a_restart(tmp_path):
    async with chat(tmp_path, public=True, keys=KEYS) as running:
        token = (await post(running.http, "a", "c", user="boss")).headers["x-visitor-id"]
        await post(running.http, "b", "c")  # by its cookie
        visitor = token.partition(".")[0]
        assert person(running, 0) == person(running, 1) == f"chat/public:{visitor}"
        assert refusal(await post(running.http, "a", headers=bearer("wrong")))[0] == 401
    async with chat(tmp_path) as running:
        for forged in (visitor, f"{visitor}.{'0' * 32}", ""):
            found = await running.http.get(
                "/chat/conversations/c", params={"user": visitor}, headers={"x-visitor-id": forged}
            )
            assert refusal(found)[0] == 404
        found = await running.http.get("/chat/conversations/c", headers={"x-visitor-id": token})
        assert len(contents(found)) == 4


async def test_visitor_is_not_told_an_errors_text(tmp_path):
    async with chat(tmp_path, public=True) as running:
        running.callee.script["hi"] = ([], [error("network", "db.internal refused")])
        reply = await post(running.http, "hi", "c")
        assert refusal(reply) == (502, "network")
        assert "internal" not in reply.text + (await running.http.get("/chat/conversations/c")).text


async def statuses(running, *forwarded):
    found = []
    for address in forwarded:
        running.http.cookies.clear()
        found.append(
            (await post(running.http, "hi", headers={"x-forwarded-for": address})).status_code
        )
    return found


async def test_visitors_rate_is_by_the_address_that_the_proxy_saw(tmp_path):
    now = [1_800_000_000.0]
    async with chat(tmp_path, public=True, rate_limit=2, now=lambda: now[0]) as running:
        lies = [f"198.51.100.{n}, 203.0.113.7" for n in range(3)]
        assert await statuses(running, *lies, "203.0.113.8") == [200, 200, 429, 200]
        assert await statuses(running, *(f"2001:db8::{n}" for n in range(3))) == [200, 200, 429]
        now[0] += 30
        assert await statuses(running, *lies[:2]) == [200, 429]


async def test_forwarded_address_is_believed_only_from_a_trusted_proxy(tmp_path):
    async with chat(tmp_path, public=True, rate_limit=1, trusted_proxies=[]) as running:
        assert await statuses(running, "203.0.113.7", "203.0.113.8") == [200, 429]


async def test_visitors_share_one_budget_that_a_restart_does_not_refill(tmp_path):
    now = [1_800_000_000.0]
    budget = {"public_turns_per_day": 4, "public_share": 0.5, "keys": KEYS}
    a, b, c, d = (f"203.0.113.{n}" for n in range(4))
    async with chat(tmp_path, public=True, now=lambda: now[0], **budget) as running:
        assert await statuses(running, a, a, a, b) == [200, 200, 429, 200]
    async with chat(tmp_path, now=lambda: now[0]) as running:
        assert await statuses(running, c, d) == [200, 429]
        assert said(await post(running.http, "hi", headers=bearer("key-of-web")))
        now[0] += 86_400
        assert await statuses(running, d) == [200]


async def test_rate_limit_is_for_each_user_and_spares_a_repeat(tmp_path):
    async with chat(tmp_path, rate_limit=1, now=lambda: 1_800_000_000.0) as running:
        for _ in range(2):
            assert said(await post(running.http, "hi", headers={"idempotency-key": "k"}, user="a"))
        flood = await post(running.http, "hi", user="a")
        assert (
            refusal(flood) == (429, "rate_limit_exceeded") and flood.headers["retry-after"] == "60"
        )
        assert said(await post(running.http, "hi", user="b"))


async def test_turns_of_clients_that_left_count_as_open(tmp_path):
    async with chat(tmp_path, max_open_turns=2) as running:
        gates = [running.callee.hold(text) for text in "ab"]
        async with trio.open_nursery() as nursery:
            for text in "ab":
                nursery.start_soon(post, running.http, text, text)
                await running.callee.started[text].wait()
            nursery.cancel_scope.cancel()
        assert refusal(await post(running.http, "c")) == (429, "rate_limit_exceeded")
        for gate in gates:
            gate.set()
        await running.http.get("/chat/conversations/a?wait=60")
        assert said(await post(running.http, "c"))


@pytest.mark.parametrize(
    "params",
    [
        {"key": {"web": "s3cret"}},
        {"keys": {"web": ""}},
        {"keys": {"web": "s3cret\n"}},
        {"keys": {"public": "s3cret"}},
        {"keys": {"a:b": "s3cret"}},
        {"keys": {"a": "s3cret", "b": "s3cret"}},
        {"allow_origins": ["https://shop.example/"]},
        {"trusted_proxies": ["nginx"]},
    ],
)
def test_bad_params_are_refused_without_quoting_a_key(params):
    with pytest.raises(Invalid, match=next(iter(params))) as refused:
        ChatCell.parse({"mount": "chat", **params})
    assert "s3cret" not in str(refused.value)
