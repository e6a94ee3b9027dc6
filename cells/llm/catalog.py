"""Asking the provider whether it has the cell's models. Nothing is generated, so it is free."""

from __future__ import annotations

from difflib import get_close_matches
from urllib.parse import quote

import httpx2
import trio

from cells.llm import failures
from cells.llm.answer import objects, string
from cells.llm.params import Params
from cells.llm.provider import request_headers, request_url
from colony.cell import Finding, JsonObject, redact
from colony.toolkit import http

_SECONDS = 10


async def findings(params: Params) -> list[Finding]:
    if params.uses_oauth or params.uses_vault:
        return [Finding("warn", "the model is not checked, since only the running cell signs in")]
    found = []
    async with await http.new_client() as client:
        for model in filter(None, (params.model, params.embedding_model)):
            try:
                with trio.fail_after(_SECONDS):
                    finding = await _ask(client, params, model)
            except trio.TooSlowError:
                finding = Finding("error", f"the provider did not answer within {_SECONDS} s")
            except http.FAILURES as error:
                finding = Finding("error", http.describe(error, *params.secrets))
            text = redact(f"{model}: {finding.text}", list(params.secrets))
            found.append(Finding(finding.status, text[:500]))
    return found


async def _ask(client: httpx2.AsyncClient, params: Params, model: str) -> Finding:
    async def get(path: str) -> http.Reply:
        headers = request_headers(params, params.api_key or "") | {b"Accept": b"application/json"}
        return await http.request(
            client, "GET", request_url(params.endpoint, path), headers=headers
        )

    # Only the first way knows aliases, and many servers have only the second.
    reply = await get(f"/models/{quote(model, safe='')}")
    if reply.ok and string(entry := reply.json(), "id"):
        return _standing(entry)
    reply = await get("/models")
    if not (reply.ok and (entries := objects(reply.json(), "data"))):
        said = failures.words(failures.error_in(reply.json()))
        if reply.status == 401:
            return Finding("error", f"the provider refuses the key. {said}".strip())
        return Finding("warn", f"not checked: the provider lists no models (status {reply.status})")
    listed = {string(entry, "id").removeprefix("models/"): entry for entry in entries}
    # Ollama's default tag may be left out, and OpenRouter takes suffixes such as `:nitro`.
    for name in (model.removeprefix("models/"), f"{model}:latest", model.rpartition(":")[0]):
        if name and name in listed:
            return _standing(listed[name])
    if [entry.get("owned_by") for entry in entries] == ["llamacpp"]:
        return Finding("ok", f"the server answers any name with {next(iter(listed))}")
    near = "".join(f". Did you mean '{name}'?" for name in get_close_matches(model, listed, n=1))
    # OpenRouter keeps its embedding models out of this list.
    return Finding(
        "error" if model == params.model else "warn", f"the provider lists no such model{near}"
    )


def _standing(entry: JsonObject) -> Finding:
    if entry.get("lifecycle") == "retired":
        return Finding("error", "the provider has retired it")
    for key in ("shutdown_date", "retires_at", "expiration_date"):
        if date := string(entry, key):
            return Finding("warn", f"the provider ends it on {date[:10]}")
    return Finding("ok", "the provider has it")
