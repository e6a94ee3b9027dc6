"""The official SDKs check both ends: what the cell sends, and what the loopback servers answer."""

import collections.abc
import types
import typing
from functools import cache

import anthropic
import openai
import pytest
import trio
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.embedding_create_params import EmbeddingCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams

from colony.cell import result_turn, text_turn
from tests.cells.llm_support import called_llm, llm
from tests.cells.test_llm import SEES, attach
from tests.support.anthropic_server import anthropic_server
from tests.support.openai_server import MODEL, calls, openai_server, word_counts
from tests.support.trees import says

CALL = calls(("add", {"a": 1}), text="Let me add.", reasoning="hm", commentary="Wait.")
HI = [{"role": "user", "content": "hi"}]
DIALECTS = {
    "chat": (CompletionCreateParams, {}),
    "responses": (ResponseCreateParams, {"wire_dialect": "responses", "reasoning_effort": "low"}),
    "anthropic": (
        MessageCreateParams,
        {"server": anthropic_server, "reasoning": {"type": "adaptive"}, "reasoning_effort": "low"},
    ),
}


@cache
def members(kind):
    return typing.get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Pydantic would let unknown keys pass, and look into an `Iterable` only when it is read."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        hints = members(kind)
        required = {key for key in hints if typing.get_origin(hints[key]) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(fits(value[key], hints[key]) for key in value)
        )
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, parts[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, part) for part in parts)
    if origin is typing.Literal:
        return value in parts
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, parts[1]) for item in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, parts[0]) for item in value)
    return isinstance(value, (int, float) if kind is float else origin or kind)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_each_request_has_the_type_that_the_sdk_gives_it(tmp_path, dialect):
    kind, params = DIALECTS[dialect]
    # `reasoning_content` is no part of OpenAI's own chat API.
    first = calls(("add", {"a": 1}), text="Let me add.") if dialect == "chat" else CALL
    request = {"instructions": "Be brief.", "tools": [{"name": "add"}]}
    thread = [text_turn("system", "So far."), text_turn("user", "a")]
    async with called_llm(tmp_path / "a", first, **params) as (caller, model):
        said = (await caller.ask(request | {"messages": thread}, on_text=len)).body["messages"]
        thread += [*said, result_turn("1", said[0]["id"]), text_turn("assistant", "1.")]
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        request |= {"messages": [*thread, text_turn("user", "b")], "output_schema": schema}
        assert (await caller.ask(request)).text == "ok"
    async with llm(tmp_path / "b", contract=SEES, **params) as (colony, seeing):
        await colony.call(says("a") | {"attachments": [attach(colony)]})
    assert b"json_schema" in model.requests[1].body and b"iVBORw==" in seeing.requests[0].body
    for sent in (*model.requests, *seeing.requests):
        assert fits(sent.json, kind), sent.json
        assert not fits(sent.json | {"tools": [{"nome": "add"}]}, kind)


async def test_embeddings_suit_the_sdk_both_ways(tmp_path):
    async with called_llm(tmp_path, embedding_model="e", embedding_dimensions=8) as (caller, model):
        await caller.ask({"texts": ["a"]}, {"route": "embeddings"})
        assert fits(model.requests[0].json, EmbeddingCreateParams)

        def read():
            with client_of(openai.OpenAI, model.url) as client:
                return client.embeddings.create(model="e", input=["a"], encoding_format="float")

        assert (await trio.to_thread.run_sync(read)).data[0].embedding == word_counts("a")


def client_of(kind, url):
    return kind(base_url=url, api_key="k", max_retries=0, _strict_response_validation=True)


async def test_openais_client_reads_our_server():
    def read():
        with client_of(openai.OpenAI, model.url) as client:
            chat = client.chat.completions
            with chat.stream(model=MODEL, messages=HI) as stream:
                completions = [stream.get_final_completion(), chat.create(model=MODEL, messages=HI)]
            for message in (completion.choices[0].message for completion in completions):
                yield message.content, message.tool_calls[0].function.arguments
            with client.responses.stream(model=MODEL, input="hi") as stream:
                answers = [stream.get_final_response(), client.responses.create(model=MODEL)]
            for answer in answers:
                yield answer.output[2].content[0].text, answer.output[3].arguments
            assert [entry.id for entry in client.models.list()] == [MODEL]

    async with openai_server(default=CALL) as model:
        assert await trio.to_thread.run_sync(list, read()) == [("Let me add.", '{"a": 1}')] * 4


async def test_anthropics_client_reads_our_server():
    def read():
        with client_of(anthropic.Anthropic, model.url.removesuffix("/v1")) as client:
            request = {"model": MODEL, "max_tokens": 9, "messages": HI}
            with client.messages.stream(**request) as stream:
                messages = [stream.get_final_message(), client.messages.create(**request)]
            for thought, text, call in (message.content for message in messages):
                yield thought.thinking, text.text, call.input
            assert client.models.retrieve(MODEL).lifecycle == "active"
            with pytest.raises(anthropic.BadRequestError, match="non-whitespace"):
                client.messages.create(**request | {"messages": [{"role": "user", "content": " "}]})

    async with anthropic_server(default=CALL, key="k") as model:
        assert await trio.to_thread.run_sync(list, read()) == [("hm", "Let me add.", {"a": 1})] * 2
