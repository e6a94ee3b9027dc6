"""An `llm` that serves embeddings over a call edge."""

import pytest

from cells.llm import LlmCell
from colony.cell import Address, Invalid, Offers
from tests.cells.llm_support import called_llm, failure
from tests.support.openai_server import word_counts

EMBEDDINGS = {"route": "embeddings"}


def test_the_params_decide_what_is_offered():
    def offers(**params):
        parsed = LlmCell.parse({"provider": "openai", "api_key": ""} | params)
        return LlmCell.offers(parsed, Address("/llm"))

    assert offers(model="m") == Offers(model=True)
    assert offers(embedding_model="e") == Offers(embeddings=True)
    assert offers(model="m", embedding_model="e") == Offers(model=True, embeddings=True)
    with pytest.raises(Invalid, match="model: is required"):
        offers()


async def test_more_texts_than_a_request_takes_get_their_vectors_in_order(tmp_path):
    texts = [f"text {n}" for n in range(250)]
    async with called_llm(tmp_path, embedding_model="e", embedding_dimensions=48) as (
        caller,
        model,
    ):
        reply = await caller.ask({"texts": texts}, EMBEDDINGS)
        assert (await caller.ask({"texts": []}, EMBEDDINGS)).body["vectors"] == []
    assert reply.body["vectors"] == [word_counts(text)[:48] for text in texts]
    assert (reply.hop["model"], reply.hop["tokens_prompt"]) == ("e", 250)
    assert len(model.requests) == 3


async def test_bad_texts_are_refused_and_a_bad_reply_is_not_passed_on(tmp_path):
    async with called_llm(tmp_path, embedding_model="e") as (caller, model):
        for texts in ("a", ["a", ""], [1]):
            assert failure(await caller.ask({"texts": texts}, EMBEDDINGS))[0] == "invalid_input"
        assert not model.requests
        model.embed = lambda text: "AAAA"
        code, error = failure(await caller.ask({"texts": ["a"]}, EMBEDDINGS))
    assert code == "provider_error" and "no array of numbers" in error["detail"]
