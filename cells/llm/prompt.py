"""What the model is asked, in no dialect yet."""

from __future__ import annotations

from base64 import b64encode

import orjson
import trio
from attrs import frozen

from cells.llm.failures import Failure, bad_input, untranslatable
from colony.cell import CellContext, Json, JsonObject

MAX_IMAGE_BYTES = 64 * 1024 * 1024


@frozen
class Said:
    role: str
    text: str | None  # None: the turn only carries images
    images: tuple[str, ...] = ()  # data URLs


@frozen
class Called:
    id: str
    function: JsonObject


@frozen
class Returned:
    id: str
    text: str


Turn = Said | Called | Returned


@frozen
class Prompt:
    instructions: str
    tools: list[JsonObject]
    turns: list[Turn]
    notes: dict[str, JsonObject]  # by call id: what the provider wants back with that call


def read_turns(messages: list[Json]) -> list[Turn]:
    return [_turn(entry, f"messages[{index}]") for index, entry in enumerate(messages)]


def _turn(entry: Json, place: str) -> Turn:
    if not isinstance(entry, dict):
        raise untranslatable(f"{place} is not an object")
    text, call_id = entry.get("text"), entry.get("id")
    if not isinstance(text, str | None) or not isinstance(call_id, str | None):
        raise untranslatable(f"{place}: text and id must be strings")
    match entry.get("origin"), entry.get("type"):
        case "user" | "assistant" | "system" as role, "text":
            return Said(role, text or "")
        case "tool", "tool_result":
            return Returned(call_id or "", text or "")
        case "assistant", "tool_call":
            try:
                function = orjson.loads(text or "")
            except orjson.JSONDecodeError as error:
                raise untranslatable(f"{place}: the call's text is not JSON: {error}") from None
            if not isinstance(function, dict):
                raise untranslatable(f"{place}: the call's text is not a JSON object")
            return Called(call_id or "", function)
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
    if slot is None or not context.contract.reads_attachments:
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
