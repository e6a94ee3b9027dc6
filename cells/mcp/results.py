"""A tool's result as text that a model can read, with its binary parts as attachments."""

from base64 import b64decode
from collections.abc import Awaitable, Callable

from cells.mcp.failures import CallRefused
from colony.cell import Blob, Json, JsonObject, dumps, redact

MOST_ATTACHMENTS = 100


def redacted(value: Json, secrets: list[str]) -> Json:
    if isinstance(value, dict):
        return {key: redacted(member, secrets) for key, member in value.items()}
    if isinstance(value, list):
        return [redacted(member, secrets) for member in value]
    return redact(value, secrets) if isinstance(value, str) else value


async def detach(
    result: JsonObject, attach: Callable[[Blob], Awaitable[JsonObject]]
) -> list[JsonObject]:
    """Put a `blob_id` in the place of each piece of base64, and return the attachments."""
    binary = [
        (held, key)
        for held in map(_held, _blocks(result))
        for key in ("data", "blob")
        if isinstance(held.get(key), str)
    ]
    if len(binary) > MOST_ATTACHMENTS:
        raise CallRefused(f"the tool ran, but gave more than {MOST_ATTACHMENTS} files")
    attachments = []
    for held, key in binary:
        mime_type = str(held.get("mimeType") or "application/octet-stream")
        try:
            attachments.append(await attach(Blob(mime_type, b64decode(held.pop(key)))))
        except ValueError:
            raise CallRefused(f"the tool ran, but its `{key}` is not base64") from None
        except OSError as error:
            raise CallRefused(f"the tool ran, but its file was lost: {error.strerror}") from None
        held["blob_id"] = attachments[-1]["blob_id"]
    return attachments


def _blocks(result: JsonObject) -> list[JsonObject]:
    content = result.get("content")
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def _held(block: JsonObject) -> JsonObject:
    return resource if isinstance(resource := block.get("resource"), dict) else block


def readable(result: JsonObject) -> str:
    blocks = _blocks(result)
    parts = [_text(block) for block in blocks]
    # A server that gives structured content is meant to repeat it in a text block.
    structured = result.get("structuredContent")
    if structured is not None and not any(block.get("type") == "text" for block in blocks):
        parts.append(dumps(structured))
    return "\n".join(parts)


def _text(block: JsonObject) -> str:
    held = _held(block)
    if isinstance(text := held.get("text"), str):
        return text
    facts = (held.get(key) for key in ("name", "uri", "mimeType", "description"))
    return f"[{block.get('type')}: {', '.join(str(fact) for fact in facts if fact)}]"
