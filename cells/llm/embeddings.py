"""Texts into vectors, as OpenAI's `/embeddings` does it."""

from __future__ import annotations

from cells.llm import failures
from cells.llm.answer import objects
from cells.llm.params import Params
from colony.cell import Json, JsonObject

PATH = "/embeddings"
# OpenAI takes 2,048 texts in one request, but Gemini 100 and Cohere 96.
TEXTS_PER_REQUEST = 96


def requests(params: Params, texts: Json) -> list[JsonObject]:
    if not params.embedding_model:
        raise failures.bad_input("this llm serves no embeddings; give it an embedding_model")
    if not isinstance(texts, list):
        raise failures.bad_input("texts must be an array of strings")
    for index, text in enumerate(texts):
        if not (isinstance(text, str) and text):
            raise failures.bad_input(f"texts[{index}] must be a string that is not empty")
    body: JsonObject = {"model": params.embedding_model}
    if params.embedding_dimensions:
        body["dimensions"] = params.embedding_dimensions
    starts = range(0, len(texts), TEXTS_PER_REQUEST)
    return [body | {"input": texts[start : start + TEXTS_PER_REQUEST]} for start in starts]


def vectors(document: JsonObject, count: int) -> list[list[float]]:
    """In the order of the texts, which `data` need not keep."""
    if document.get("error"):
        raise failures.of_body(document)
    data = objects(document, "data")
    if all(type(entry.get("index")) is int for entry in data):
        data.sort(key=lambda entry: entry["index"])
    if len(data) != count:
        raise failures.bad_reply(f"the reply has {len(data)} embeddings for {count} texts")
    found: list[Json] = [entry.get("embedding") for entry in data]
    for vector in found:
        if not (vector and isinstance(vector, list) and set(map(type, vector)) <= {int, float}):
            raise failures.bad_reply("the reply has an embedding that is no array of numbers")
    return found
