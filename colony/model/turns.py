"""Reading the turns in a body's `messages`, which may hold anything."""

import orjson

from colony.model.json import Json, JsonObject


def turns(body: JsonObject, kind: str | None = None) -> list[JsonObject]:
    """The turns of a body, or those of one `type`. What is no turn is passed over."""
    found = body.get("messages")
    if not isinstance(found, list):
        return []
    return [t for t in found if isinstance(t, dict) and (kind is None or t.get("type") == kind)]


def parsed(text: Json) -> Json:
    """The value that a turn's text spells, or the text itself if it is not JSON."""
    try:
        return orjson.loads(text) if isinstance(text, str) else text
    except orjson.JSONDecodeError:
        return text
