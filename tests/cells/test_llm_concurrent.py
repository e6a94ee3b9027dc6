"""Conversations run beside each other, and writes still take effect in the order of arrival."""

import pytest
import trio

from colony.cell import Address
from tests.cells.llm_support import llm, stored
from tests.support.loopback import response
from tests.support.openai_server import completion, together
from tests.support.trees import says


def echo(request):
    return " / ".join(message["content"] for message in request.json["messages"])


def told(text, **slots):
    return says(text) | {"system": {name: {"text": value} for name, value in slots.items()}}


class Held:
    """A reply that comes when the test lets it."""

    def __init__(self):
        self.asked, self.let_go = trio.Event(), trio.Event()

    async def answer(self, request, stream):
        self.asked.set()
        await self.let_go.wait()
        return response(completion({"content": echo(request)}))


@pytest.mark.parametrize("key", ["thread", "channel", "session_id", "chat_id"])
async def test_conversations_overlap_and_each_sees_its_own_slots(tmp_path, key):
    async with llm(tmp_path) as (colony, model):
        model.default = together(20, echo)
        for n in range(20):
            context = {"chat_id": "outranked", key: n}
            await colony.post(told(f"I am {n}", memory=f"about {n}"), context=context)
        texts = {(await colony.next()).text for _ in range(20)}
    assert texts == {f"about {n} / I am {n}" for n in range(20)}


async def test_more_calls_are_open_than_a_default_http_pool_allows(tmp_path):
    async with llm(tmp_path) as (colony, model):
        model.default = together(150, echo)
        for n in range(150):
            await colony.post(says(str(n)), context={"channel": str(n)})
        assert len({(await colony.next()).text for _ in range(150)}) == 150


@pytest.mark.parametrize("context", [{}, {"channel": "a"}])
async def test_one_conversation_waits_for_its_own_earlier_call_and_no_other_does(tmp_path, context):
    held = Held()
    async with llm(tmp_path, held.answer) as (colony, model):
        model.default = echo
        await colony.post(says("first"), context=context)
        await held.asked.wait()
        await colony.post(says("second"), context=context)
        await colony.call(says("other"), context={"channel": "b"})
        assert list(map(echo, model.requests)) == ["first", "other"]
        held.let_go.set()
        assert [(await colony.next()).text for _ in range(3)] == ["other", "first", "second"]


async def test_a_write_lies_between_the_requests_before_and_after_it(tmp_path):
    held = Held()
    async with llm(tmp_path, held.answer) as (colony, model):
        model.default = lambda request: f"{request.json['model']}: {echo(request)}"
        await colony.post(says("first") | {"params": {"model": "old"}}, context={"channel": "a"})
        await held.asked.wait()
        await colony.post(says("before"), context={"channel": "a"})
        await colony.post({"system": {"rule": {"text": "Be brief."}}}, context={"channel": "b"})
        await colony.post(says("with") | {"params": {"model": "new"}}, context={"channel": "c"})
        await colony.post(says("after"), context={"channel": "d"})
        held.let_go.set()
        texts = {(await colony.next()).text for _ in range(4)}
    assert texts == {"first", "old: before", "new: Be brief. / with", "new: Be brief. / after"}


@pytest.mark.parametrize("late_replaces", [False, True])
async def test_an_overtaken_request_sees_its_own_slots_and_undoes_no_later_write(
    tmp_path, late_replaces
):
    held = Held()
    async with llm(tmp_path, held.answer) as (colony, model):
        model.default = echo
        await colony.post(says("first"), context={"channel": "a"})
        await held.asked.wait()
        early = told("Ann", memory="about Ann", own="Ann's")
        early["system"]["$replace"] = True
        await colony.post(early, context={"channel": "a"})
        late = told("Bob", memory="about Bob")
        late["system"]["$replace"] = late_replaces
        assert (await colony.call(late, context={"channel": "b"})).text == "about Bob / Bob"
        held.let_go.set()
        ann = await colony.next(lambda heard: heard.text.endswith("Ann"))
    assert ann.text == "about Ann\n\nAnn's / Ann"
    in_order = {"memory": "about Bob"} | ({} if late_replaces else {"own": "Ann's"})
    assert dict(stored(tmp_path, "SELECT slot_path, value ->> 'text' FROM system")) == in_order


async def test_a_write_that_is_kept_as_a_blob_is_not_overtaken(tmp_path):
    large = {"system": {name: {"text": name * 60_000} for name in "abcdef"}}
    async with llm(tmp_path) as (colony, model):
        model.default = lambda request: str(len(echo(request)))
        ingress = colony.runtime.ingress
        batch = [
            ingress.message(Address("/cell"), body, {"channel": str(n)}, None)
            for n, body in enumerate([large, says("hi")])
        ]
        await ingress.accept(batch)
        assert int((await colony.next()).text) > 360_000
        assert (await colony.trace(batch[0].id))[0]["body_kind"] == "blob"
