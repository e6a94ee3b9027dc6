"""A tool's result as text that a model can read."""

from colony.cell import Json, JsonObject, dumps


def readable(result: JsonObject) -> str:
    content = result.get("content")
    blocks = [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []
    parts = [_text(block) for block in blocks]
    # A server that gives structured content is meant to repeat it in a text block.
    structured = result.get("structuredContent")
    if structured is not None and not any(block.get("type") == "text" for block in blocks):
        parts.append(dumps(structured))
    return "\n".join(parts)


def _text(block: JsonObject) -> str:
    resource: Json = block.get("resource")
    held = resource if isinstance(resource, dict) else block
    if isinstance(text := held.get("text"), str):
        return text
    facts = (held.get(key) for key in ("name", "uri", "mimeType", "description"))
    return f"[{block.get('type')}: {', '.join(str(fact) for fact in facts if fact)}]"
