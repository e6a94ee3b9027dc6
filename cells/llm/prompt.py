"""What the model is asked, in no dialect yet."""

from __future__ import annotations

from base64 import b64encode
from contextlib import suppress
from operator import itemgetter

import orjson
import trio
from attrs import define, frozen

from cells.llm.answer import arguments_text, is_object, string
from cells.llm.failures import Failure, bad_input, untranslatable
from colony.cell import CellContext, Json, JsonObject

MAX_IMAGE_BYTES = 64 * 1024 * 1024
NO_PARAMETERS: JsonObject = {"type": "object", "properties": {}}


# A long thread makes hundreds of turns for each call, and a frozen class is slow to build.
@define
class Said:
    role: str
    text: str | None  # None: the turn only carries images
    images: tuple[str, ...] = ()  # data URLs
    note: JsonObject | None = None  # what the provider wants back with this turn


@define
class Called:
    id: str
    function: JsonObject
    note: JsonObject | None = None

    @property
    def name(self) -> str:
        if not (name := string(self.function, "name")):
            raise untranslatable(f"the tool call {self.id!r} has no name")
        return name

    @property
    def arguments(self) -> str:
        """Always an object: servers refuse a thread in which a model once wrote anything else."""
        text = arguments_text(self.function.get("arguments"))
        return text if is_object(text) else "{}"


@define
class Returned:
    id: str
    text: str


Turn = Said | Called | Returned


@frozen
class Prompt:
    instructions: str
    tools: list[JsonObject]  # in the form of any dialect
    turns: list[Turn]
    output_schema: JsonObject | None = None


def function_of(tool: JsonObject) -> JsonObject | None:
    """Its name, description and parameters. `None` for a tool that the provider runs itself."""
    if isinstance(function := tool.get("function"), dict):
        return function
    return tool if "name" in tool and tool.get("type", "function") == "function" else None


def requested(body: JsonObject, turns: list[Turn]) -> Prompt:
    """The prompt of a model request."""
    instructions, tools = body.get("instructions") or "", body.get("tools") or []
    if not isinstance(instructions, str):
        raise bad_input("instructions must be a string")
    if not isinstance(schema := body.get("output_schema"), dict | None):
        raise bad_input("output_schema must be an object")
    if not isinstance(tools, list):
        raise bad_input("tools must be an array")
    # Tools open the prompt, so another order would miss the provider's cache.
    functions = sorted(map(_tool, tools), key=itemgetter("name"))
    definitions = [{"type": "function", "function": function} for function in functions]
    return Prompt(instructions, definitions, turns, schema)


def _tool(entry: Json) -> JsonObject:
    if not (isinstance(entry, dict) and isinstance(name := entry.get("name"), str)):
        raise bad_input("each entry of tools must be an object with a name")
    return {
        "name": name,
        "description": entry.get("description") or "",
        "parameters": entry.get("parameters") or NO_PARAMETERS,
    }


def read_turns(messages: Json, model: str) -> list[Turn]:
    if not isinstance(messages, list):
        raise bad_input("messages must be an array")
    return [_turn(entry, f"messages[{index}]", model) for index, entry in enumerate(messages)]


def _note(entry: JsonObject, model: str) -> JsonObject | None:
    """Only a note of this model: another would refuse its signatures."""
    state = entry.get("provider_state")
    if isinstance(state, dict) and state.get("model") == model:
        with suppress(orjson.JSONDecodeError):
            if isinstance(note := orjson.loads(state.get("note") or ""), dict):
                return note
    return None


def _turn(entry: Json, place: str, model: str) -> Turn:
    if not isinstance(entry, dict):
        raise untranslatable(f"{place} is not an object")
    text, call_id = entry.get("text"), entry.get("id")
    if not isinstance(text, str | None) or not isinstance(call_id, str | None):
        raise untranslatable(f"{place}: text and id must be strings")
    match entry.get("origin"), entry.get("type"):
        case "user" | "assistant" | "system" as role, "text":
            return Said(role, text or "", (), _note(entry, model))
        case "tool", "tool_result":
            return Returned(call_id or "", text or "")
        case "assistant", "tool_call":
            try:
                function = orjson.loads(text or "")
            except orjson.JSONDecodeError as error:
                raise untranslatable(f"{place}: the call's text is not JSON: {error}") from None
            if not isinstance(function, dict):
                raise untranslatable(f"{place}: the call's text is not a JSON object")
            return Called(call_id or "", function, _note(entry, model))
    origin, kind = entry.get("origin"), entry.get("type")
    raise untranslatable(f"{place}: a model takes no turn of type {kind!r} from {origin!r}")


def with_images(turns: list[Turn], images: tuple[str, ...]) -> list[Turn]:
    """The images join the last user turn, or make one."""
    if not images:
        return turns
    for index in reversed(range(len(turns))):
        if isinstance(turn := turns[index], Said) and turn.role == "user":
            return [*turns[:index], Said("user", turn.text, images), *turns[index + 1 :]]
    return [*turns, Said("user", None, images)]


async def read_images(slot: Json, context: CellContext, timeout_ms: int) -> tuple[str, ...]:
    """Each entry of an `attachments` slot as a data URL."""
    if not context.contract.reads_attachments:
        return ()
    if not isinstance(slot, list):
        raise bad_input("attachments must be an array")
    urls, size = [], 0
    for index, entry in enumerate(slot):
        place = f"attachments[{index}]"
        if not (isinstance(entry, dict) and isinstance(blob_id := entry.get("blob_id"), str)):
            raise bad_input(f"{place} has no blob_id")
        _image_type(entry.get("mime_type"), place)
        try:
            with trio.fail_after(timeout_ms / 1000):
                blob = await context.read_blob(blob_id)
        except trio.TooSlowError:
            detail = f"{place} was not read within {timeout_ms} ms (attachment_timeout_ms)"
            raise Failure("timeout", "translate", detail) from None
        if blob is None:
            raise bad_input(f"{place}: there is no blob {blob_id}")
        mime_type = _image_type(blob.mime_type, f"the blob of {place}")
        if (size := size + len(blob.content)) > MAX_IMAGE_BYTES:
            raise bad_input(f"the attachments are larger than {MAX_IMAGE_BYTES} bytes together")
        encoded = await trio.to_thread.run_sync(b64encode, blob.content)
        urls.append(f"data:{mime_type};base64,{encoded.decode()}")
    return tuple(urls)


def _image_type(declared: Json, place: str) -> str:
    if isinstance(declared, str) and declared.lower().startswith("image/"):
        return declared.partition(";")[0].strip().lower()
    raise bad_input(f"{place} has the type {declared!r}; a model takes only image/*")
