"""Short ways to write the JSON Schemas of requests and replies."""

from collections.abc import Sequence

from colony.model.json import JsonObject

STRING: JsonObject = {"type": "string"}
INTEGER: JsonObject = {"type": "integer"}
NUMBER: JsonObject = {"type": "number"}
BOOLEAN: JsonObject = {"type": "boolean"}
OBJECT: JsonObject = {"type": "object"}
UUID: JsonObject = {"type": "string", "format": "uuid"}
ANY: JsonObject = {}


def shape(required: Sequence[str] = (), /, **members: JsonObject) -> JsonObject:
    """An object that may have further members."""
    return {**OBJECT, "properties": members, **({"required": list(required)} if required else {})}


def having(**members: JsonObject) -> JsonObject:
    """An object with all of these members."""
    return shape(list(members), **members)


def array(item: JsonObject) -> JsonObject:
    return {"type": "array", "items": item}


def maybe(schema: JsonObject) -> JsonObject:
    return schema | {"type": [schema["type"], "null"]}


def one_of(*words: str) -> JsonObject:
    return {**STRING, "enum": list(words)}


ROW = having(
    id=UUID,
    trace_id=UUID,
    parent_message_id=maybe(UUID),
    correlation_id=maybe(UUID),
    ttl=INTEGER,
    from_path=STRING,
    to_path=STRING,
    reply_to=maybe(STRING),
    headers_json=STRING,
    body_kind=one_of("inline", "blob"),
    body_payload=STRING,
    created_at=INTEGER,
)
DEAD_LETTER = having(
    id=INTEGER,
    sender_path=STRING,
    original_target=STRING,
    resolved_target=STRING,
    error_code=STRING,
    trace_id=UUID,
    created_at=INTEGER,
    message_id=maybe(UUID),
    redacted=BOOLEAN,
)
USAGE = having(
    calls=INTEGER, tokens_prompt=NUMBER, tokens_completion=NUMBER, tokens_cached=NUMBER, cost=NUMBER
)
EDGE = shape(
    ("id", "from", "to", "default"),
    id=STRING,
    **{"from": STRING},
    to=STRING,
    default=BOOLEAN,
    condition=STRING,
    modifier=OBJECT,
    lane=STRING,
    call=BOOLEAN,
    delay_ms=INTEGER,
)
