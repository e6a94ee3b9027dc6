"""A subscription's login: the token file, and the one refresh that a refusal earns."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

from tests.cells.llm_support import failure
from tests.support import loopback
from tests.support.bridges import leaks
from tests.support.colony import boot
from tests.support.loopback import response, serve_raw
from tests.support.openai_server import error, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree

OLD = {"access_token": "old-access-token", "refresh_token": "old-refresh-token", "account_id": "a1"}
NEW = {"access_token": "new-access-token", "refresh_token": "new-refresh-token"}
SECRETS = [tokens[key] for tokens in (OLD, NEW) for key in NEW]


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "auth.json"
    path.write_text(json.dumps({"tokens": OLD, "other": "kept"}), encoding="utf-8-sig")
    path.chmod(0o600)
    return path


@asynccontextmanager
async def subscribers(store, issued=None, key=NEW["access_token"], **params):
    """`/cell` and `/twin` share a login. Yields the colony, the provider and the token endpoint."""
    async with (
        openai_server(default="ok", key=key) as model,
        serve_raw(issued or response(NEW)) as issuer,
    ):
        login = {"auth": "oauth_subscription", "auth_ref": str(store), "api_key": None}
        config = cell("llm", model.params(**login, oauth_token_endpoint=issuer.url, **params))
        root = hive(edge("./cell", "./sink"), edge("./twin", "./sink"))
        nodes = {"/": root, "/cell": config, "/twin": config, "/sink": cell("sink")}
        async with boot(write_tree(store.parent / "colony", nodes)) as colony:
            yield colony, model, issuer
    assert leaks(store.parent / "colony", SECRETS, colony.heard) == []


def tokens_in(store):
    return json.loads(store.read_text(encoding="utf-8-sig"))["tokens"]


async def test_a_good_token_is_used_as_it_is(store):
    async with subscribers(store, key=OLD["access_token"]) as (colony, model, issuer):
        assert (await colony.call(says("hi"))).text == "ok"
    (request,) = model.requests
    assert (request.path, request.headers["chatgpt-account-id"]) == ("/v1/responses", "a1")
    assert request.json["include"] == ["reasoning.encrypted_content"]
    assert not {"temperature", "max_output_tokens"} & request.json.keys()
    assert issuer.requests == []


async def test_two_cells_spend_the_refresh_token_once(store):
    link = store.with_name("link.json")
    link.symlink_to(store)
    both_refused = trio.Event()

    async def issue(request, stream):
        await both_refused.wait()
        return response(NEW)

    async def provider(request, stream):
        if request.headers["authorization"].endswith(NEW["access_token"]):
            return response({"id": "r", "model": "m", "output": []})
        if len(model.requests) == 2:
            both_refused.set()
        return error(401)

    async with subscribers(link, issue, None, oauth_client_id="me") as (colony, model, issuer):
        model.default = provider
        for target in ("/cell", "/twin"):
            await colony.post(says("hi"), target)
        assert [(await colony.next()).hop["finish_reason"] for _ in range(2)] == ["stop"] * 2
    assert [request.json for request in issuer.requests] == [
        {"client_id": "me", "grant_type": "refresh_token", "refresh_token": OLD["refresh_token"]}
    ]
    saved = json.loads(store.read_text())
    assert saved == {"tokens": OLD | NEW, "other": "kept", "last_refresh": saved["last_refresh"]}
    assert (link.is_symlink(), store.stat().st_mode & 0o777) == (True, 0o600)


async def test_a_refresh_that_has_begun_is_saved_through_a_stop(store):
    asked, stopping = trio.Event(), trio.Event()

    async def issue(request, stream):
        asked.set()
        await stopping.wait()
        return response(NEW)

    async with subscribers(store, issue) as (colony, _, issuer), trio.open_nursery() as nursery:
        await colony.post(says("hi"))
        await asked.wait()
        runtime = colony.runtime
        nursery.start_soon(runtime.supervisors.by_id[runtime.topology.nodes["/cell"].id].stop)
        await trio.lowlevel.checkpoint()
        stopping.set()
        assert (await colony.next()).text == "ok"
    assert (len(issuer.requests), tokens_in(store)) == (1, OLD | NEW)


async def test_a_refusal_after_the_refresh_is_final(store):
    async with subscribers(store, key=None) as (colony, model, issuer):
        model.default = error(403, " ".join(SECRETS))
        code, found = failure(await colony.call(says("hi")))
    assert (code, found["kind"]) == ("auth", "auth_expired")
    assert (len(model.requests), len(issuer.requests)) == (2, 1)


async def test_a_failed_refresh_says_whether_to_sign_in_again(store):
    cases = [
        (error(400, OLD["refresh_token"], code="refresh_token_reused"), "auth_permanent"),
        (response({"error": "invalid_grant"}, 400), "auth_permanent"),
        (response("", 401), "auth_permanent"),
        (response("<html>", 503), "auth_refresh_transient"),
        (response({}), "auth_refresh_transient"),
        (loopback.cut_off, "auth_refresh_transient"),
        (loopback.flood, "auth_refresh_transient"),
    ]
    async with subscribers(store) as (colony, _, issuer):
        for issuer.answer, kind in cases:
            code, found = failure(await colony.call(says("hi")))
            assert (code, found["kind"]) == ("auth", kind)
            assert found.get("re_login_required", False) == (kind == "auth_permanent")
    assert tokens_in(store) == OLD


async def test_an_unusable_token_file_is_named(store):
    async with subscribers(store) as (colony, model, _):
        for content, cause in [
            (json.dumps({"tokens": OLD}).encode()[:-1], "is not JSON (line 1)"),
            (json.dumps({"tokens": OLD}).encode("utf-16"), "is not UTF-8"),
            (b'{"tokens": []}', "has no tokens.access_token"),
            (None, "cannot be read: No such file or directory"),
        ]:
            store.write_bytes(content) if content else store.unlink()
            code, found = failure(await colony.call(says("hi")))
            assert (code, found["kind"]) == ("auth", "auth_store_unavailable")
            assert found["detail"] == f"the token file {store} {cause}"
    assert model.requests == []
