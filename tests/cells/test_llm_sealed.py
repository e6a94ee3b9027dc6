"""A key that comes from a vault, and the messages that wait for it."""

import json
import time
from contextlib import asynccontextmanager

from colony.cell import Cell, Emission, arguments, result_turn
from colony.toolkit.sealed import Recipient, seal
from tests.cells.llm_support import KEY, failure, stored
from tests.support.bridges import leaks
from tests.support.colony import NoParams, boot, boot_cell
from tests.support.openai_server import openai_server
from tests.support.trees import cell, edge, hive, says, tool_call, write_tree

SEALED = {"api_key": "", "credential_grant_id": "g1", "credential_wait_ms": 600_000}


def echo(request):
    return " / ".join(message["content"] for message in request.json["messages"])


@asynccontextmanager
async def keyless(root, clock=time.time, **params):
    async with openai_server(default=echo, key=KEY) as model:
        config = cell("llm", model.params(**SEALED | params))
        async with boot_cell(root, config, clock=clock) as colony:
            yield colony, model


async def recipient_key(colony):
    request = await colony.next()
    assert request.hop == {"route": "credential_request", "grant_id": "g1"}
    key = request.json["payload"]["recipient_key"]
    expected = {"grant_id": "g1", "operation": "vault.deliver", "payload": {"recipient_key": key}}
    assert (request.json, len(bytes.fromhex(key))) == (expected, 32)
    return key


def box(key, secret=KEY):
    return {"messages": [result_turn("delivered", "x")], "sealed": seal(secret.encode(), key)}


def as_told(name):
    return says(name) | {"system": {"memory": {"text": f"about {name}"}}}


async def test_parked_messages_run_in_order_each_with_its_own_system(tmp_path):
    async with keyless(tmp_path, credential_wait_max=2) as (colony, model):
        for name in ("Ann", "Bob", "Cy"):
            await colony.post(as_told(name))
        key = await recipient_key(colony)
        surplus = await colony.next()
        assert (failure(surplus)[0], surplus.text) == ("credential_pending", "Cy")
        assert model.requests == []
        await colony.post(box(key))
        await colony.post(says("Di"))
        texts = [(await colony.next()).text for _ in range(3)]
    assert texts == ["about Ann / Ann", "about Bob / Bob", "about Cy / Di"]
    assert leaks(tmp_path, [KEY]) == []


async def test_a_restart_writes_no_system_slot_twice(tmp_path):
    async with openai_server(default=echo, key=KEY) as model:
        config = cell("llm", model.params(**SEALED))
        async with boot_cell(tmp_path, config, {"shutdown_drain_timeout_ms": 1}) as colony:
            await colony.post(as_told("Ann"))
            await recipient_key(colony)
            assert await colony.send({"system": {"memory": {"text": "later"}}}) == []
        async with boot(tmp_path) as colony:
            await colony.post(box(await recipient_key(colony)))
            assert (await colony.next()).text == "about Ann / Ann"
    assert stored(tmp_path, "SELECT value FROM system") == [('{"text":"later"}',)]


async def test_waiting_ends_at_the_deadline_and_the_next_message_asks_again(tmp_path):
    now = [1_800_000_000]
    async with keyless(tmp_path, lambda: now[0]) as (colony, _):
        await colony.post(says("Ann"))
        first = await recipient_key(colony)
        now[0] += 601
        colony.runtime.services.clock.stepped()
        expired = await colony.next()
        code, found = failure(expired)
        assert (code, expired.text) == ("credential_pending", "Ann")
        assert "credential_wait_ms" in found["detail"]
        await colony.post(box(first))
        assert failure(await colony.next())[0] == "invalid_input"
        await colony.post(says("Bob"))
        second = await recipient_key(colony)
        assert second != first
        await colony.post(box(second))
        assert (await colony.next()).text == "Bob"


async def test_a_bad_box_fails_all_that_wait(tmp_path):
    async with keyless(tmp_path) as (colony, model):
        for spoil in (
            lambda key: box(Recipient().key),
            lambda key: box(key, "two\nlines"),
            lambda key: {"sealed": "x"},
        ):
            await colony.post(says("Ann"))
            await colony.post(says("Bob"))
            await colony.post(spoil(await recipient_key(colony)))
            codes = [failure(await colony.next())[0] for _ in range(3)]
            assert codes == ["invalid_input", "credential_pending", "credential_pending"]
    assert model.requests == []


class Broker(Cell):
    """Grants all: turns a request into the vault's call, and lifts the box out of its result."""

    params_class = NoParams

    async def handle(self, delivery):
        (turn,) = delivery.body["messages"]
        if turn["type"] == "tool_call":
            asked = arguments(turn)
            call = {"op": "deliver", "name": "api", "grant_id": asked["grant_id"]}
            body = {"messages": [turn | {"text": json.dumps(call | asked["payload"])}]}
            return [Emission({"to": "vault"}, body)]
        lifted = (
            {} if "error_code" in delivery.message.hop else {"sealed": arguments(turn)["sealed"]}
        )
        return [Emission({"to": "cell"}, delivery.body | lifted)]


async def test_the_key_goes_from_a_real_vault_to_the_provider_and_nowhere_else(tmp_path):
    async def tell_vault(**call):
        reply = await colony.call(tool_call(call), "/vault", context={"operator": True})
        assert "error_code" not in reply.hop, reply.text

    reads_edges = {"consumes": {"topology": {"inbound_edges": {"type": "array"}}}}
    async with openai_server(default="ok", key=KEY) as model:
        root = hive(
            edge("./cell", "./broker", "has(hop.route)"),
            edge("./cell", "./sink", "!has(hop.route)"),
            edge("./broker", "./vault", "hop.to == 'vault'"),
            edge("./broker", "./cell", "hop.to == 'cell'"),
            edge("./vault", "./broker", "!has(context.operator)"),
            edge("./vault", "./sink", "has(context.operator)"),
        )
        nodes = {"/": root, "/broker": cell("broker"), "/sink": cell("sink")}
        nodes["/cell"] = cell("llm", model.params(**SEALED))
        nodes["/vault"] = cell("vault", {"broker": "./broker"}, reads_edges)
        async with boot(write_tree(tmp_path, nodes), {"broker": Broker}) as colony:
            code, found = failure(await colony.call(says("hi")))
            assert code == "credential_pending"
            assert "locked" in found["detail"]
            await tell_vault(op="unlock", passphrase="correct horse")
            await tell_vault(op="put", name="api", secret=KEY)
            assert (await colony.call(says("hi"))).text == "ok"

            model.key = "sk-rotated-0b3e5d"
            await tell_vault(op="rotate", name="api", secret=model.key)
            assert failure(await colony.call(says("hi")))[0] == "auth"
            assert (await colony.call(says("hi"))).text == "ok"
            assert await colony.dead_letters() == []
    assert leaks(tmp_path, [KEY, model.key], colony.heard) == []
