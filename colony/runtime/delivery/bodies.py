"""Making a body whole for a cell: loading it from the blob store and expanding its pointers."""

from collections.abc import Callable

import orjson
import trio

from colony.model.json import Json, JsonObject, TooManyContainers, loads
from colony.model.message import Body, Cause
from colony.storage.blobs import BlobStore

# Pointers can name the same blob many times over, at every level.
MAX_EXPANDED_BYTES = 64 * 1024 * 1024


class BlobFault(Exception):
    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


async def load_body(blobs: BlobStore, body: Body) -> Body:
    if body.value is not None:
        return body
    value, content = await trio.to_thread.run_sync(_read_object, blobs, body.blob_id)
    return Body.loaded(value, content, body.blob_id)


async def expand(blobs: BlobStore, body: JsonObject, max_depth: int) -> JsonObject:
    """A copy of `body` with no pointer left in it, or `BlobFault`."""
    return await trio.to_thread.run_sync(_Expansion(blobs, max_depth).body, body)


def _read_object(
    blobs: BlobStore, blob_id: object, parse: Callable[[bytes], Json] = orjson.loads
) -> tuple[JsonObject, bytes]:
    if (found := blobs.read(blob_id)) is None:
        raise BlobFault(Cause.BLOB_UNAVAILABLE, f"there is no blob {blob_id}")
    try:
        value = parse(found[1])
    except TooManyContainers as error:
        raise BlobFault(Cause.BLOB_UNAVAILABLE, f"blob {blob_id}: {error}") from None
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        raise BlobFault(Cause.BLOB_UNAVAILABLE, f"blob {blob_id} is not a JSON object")
    return value, found[1]


class _Expansion:
    def __init__(self, blobs: BlobStore, max_depth: int) -> None:
        self._blobs = blobs
        self._max_depth = max_depth
        self._left = MAX_EXPANDED_BYTES

    def body(self, body: JsonObject) -> JsonObject:
        expanded = dict(body)
        if isinstance(body.get("messages"), list):
            expanded["messages"] = self._turns(body["messages"], ())
        if "system" in body:
            expanded["system"] = self._system(body["system"])
        return expanded

    def _turns(self, entries: list[Json], path: tuple[Json, ...]) -> list[Json]:
        turns: list[Json] = []
        for entry in entries:
            if isinstance(entry, dict) and "messages_id" in entry:
                turns += self._follow(entry["messages_id"], path)
            elif isinstance(entry, dict) and "text_id" in entry:
                turns.append(self._single_turn(entry["text_id"], path))
            else:
                turns.append(entry)
        return turns

    def _system(self, node: Json) -> Json:
        if not isinstance(node, dict):
            return node
        if not isinstance(blob_id := node.get("text_id"), str):
            return {key: self._system(child) for key, child in node.items()}
        text = self._single_turn(blob_id, ()).get("text")
        if not isinstance(text, str):
            raise BlobFault(Cause.BLOB_UNAVAILABLE, f"the turn in blob {blob_id} has no text")
        return {key: value for key, value in node.items() if key != "text_id"} | {"text": text}

    def _single_turn(self, blob_id: Json, path: tuple[Json, ...]) -> JsonObject:
        match self._follow(blob_id, path):
            case [dict() as turn]:
                return turn
        raise BlobFault(Cause.BLOB_UNAVAILABLE, f"blob {blob_id} does not hold exactly one turn")

    def _follow(self, blob_id: Json, path: tuple[Json, ...]) -> list[Json]:
        if blob_id in path or len(path) >= self._max_depth:
            detail = f"blob {blob_id} points to itself or lies more than {self._max_depth} deep"
            raise BlobFault(Cause.BLOB_RECURSION_TOO_DEEP, detail)
        value, content = _read_object(self._blobs, blob_id, loads)  # It may be an upload.
        # Each read counts for at least a page, which also bounds their number.
        self._left -= max(len(content), 4096)
        if self._left < 0:
            detail = f"the pointers expand to more than {MAX_EXPANDED_BYTES} bytes"
            raise BlobFault(Cause.BLOB_RECURSION_TOO_DEEP, detail)
        if not isinstance(value.get("messages"), list):
            raise BlobFault(Cause.BLOB_UNAVAILABLE, f"blob {blob_id} has no messages")
        return self._turns(value["messages"], (*path, blob_id))
