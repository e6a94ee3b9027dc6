"""`POST /messages`: one message, a batch of lines, or an upload."""

from collections.abc import Callable

import trio

from colony.model.json import JsonObject, TooManyContainers, check_size
from colony.model.message import EXTERNAL, Message, Role
from colony.model.settings import MIB
from colony.runtime.admin.query_params import BadQuery, Param
from colony.runtime.core.feed import Event, Feed
from colony.runtime.delivery.agent_rules import impersonation
from colony.runtime.delivery.ingress import IngressRefused
from colony.surface import uploads
from colony.surface.envelopes import MAX_TTL, ORIGINS, TYPES, Post, read_post, read_target
from colony.surface.errors import Refused
from colony.surface.exchange import JSON, BodyLimit
from colony.surface.routes import WRITERS, Answer, Call, Reply, Routes, parse_json
from colony.surface.shapes import (
    BOOLEAN,
    INTEGER,
    OBJECT,
    STRING,
    UUID,
    array,
    maybe,
    one_of,
    shape,
)

NDJSON = "application/x-ndjson"
MULTIPART = "multipart/form-data"
MAX_BYTES = 10 * MIB
MAX_LINES = 10_000
MAX_WAIT = 3600

_LINES_PER_TURN = 500
# An event past 4 KiB is cut, and a character can take six bytes in JSON.
_DELTA_CHARACTERS = 512
_ONLY_CALLS = 'stream: only one message with "call": true has an answer to stream'

_KEY = Param("Idempotency-Key", "string", "A repeat gets the first ids.", max_length=255)
_TURN = shape(
    ("origin", "type"), origin=one_of(*ORIGINS), type=one_of(*TYPES), text=STRING, id=STRING
)
_POINTERS = [shape([key], **{key: UUID}) for key in ("text_id", "messages_id")]
_ATTACHMENT = shape(
    ("blob_id", "mime_type", "size_bytes"),
    blob_id=UUID,
    mime_type=STRING,
    size_bytes=INTEGER,
    filename=maybe(STRING),
)
_POST = shape(
    ("target", "body"),
    target=STRING,
    body=shape(
        messages=array({"anyOf": [_TURN, *_POINTERS]}),
        system=OBJECT,
        attachments=array(_ATTACHMENT),
    ),
    headers=maybe(OBJECT),
    hop=maybe(OBJECT),
    call=BOOLEAN,
    ttl=maybe(INTEGER) | {"minimum": 1, "maximum": MAX_TTL},
) | {"examples": [{"target": "/", "body": {"messages": []}}]}

routes = Routes()


@routes.post(
    "/messages",
    WRITERS,
    query=[
        Param("wait", "number", "Seconds to wait for the trace to settle.", within=(0, MAX_WAIT)),
        Param("stream", "boolean", "Publish the answer to a call as `delta` events.", False),
    ],
    headers=[_KEY],
    body=_POST,
    other_bodies={
        NDJSON: STRING,
        MULTIPART: shape(["target"], target=STRING, file=STRING | {"format": "binary"}),
    },
    status=202,
    reply=shape(message_id=UUID, message_ids=array(UUID), attachments=array(_ATTACHMENT)),
    other_replies={200: "With `wait`: message_id, status, trace, dead_letters and usage."},
    limit=BodyLimit(MAX_BYTES, 400, "body_read"),
    lean=True,
)
async def post_messages(call: Call) -> Answer:
    """Commit a message.

    `headers` becomes its context, and its id is also the id of its trace. As NDJSON, each line is
    a message, and all are committed together. As a form, every part but `target` is attached.
    """
    media_type, wait = call.media_type, call.query["wait"]
    key = _KEY.check(call.headers.get("idempotency-key") or None, _KEY.name)
    # Callers have keys of their own, so none can use up or look into another's.
    scope = EXTERNAL if call.caller.name is None else f"{EXTERNAL}:{call.caller.name}"
    ingress, more = call.colony.ingress, {}
    if media_type == NDJSON:
        if wait is not None:
            raise BadQuery("wait: a batch has a trace for each line, so there is none to wait for")
        if call.query["stream"]:
            raise BadQuery(_ONLY_CALLS)
        ids = await ingress.accept(await _batch(call), key=key, scope=scope)
        return Reply(202, {"message_ids": ids})
    if media_type == MULTIPART:
        post = await _upload(call, key and f"{scope}\n{key}")
        more = post.body
    elif not media_type or media_type.startswith(JSON):
        post = read_post(parse_json(call.content))
    else:
        raise Refused(415, "unsupported_media_type", f"send {JSON}, {NDJSON} or {MULTIPART}")
    message = _message(call, post)
    on_text = _publisher(call.colony.events, message) if call.query["stream"] else None
    message_id, *_ = await ingress.accept([message], key=key, scope=scope, on_text=on_text)
    if wait is None:
        return Reply(202, {"message_id": message_id, **more})
    return {"message_id": message_id, **more, **await _settled(call, message_id, wait)}


def _message(call: Call, post: Post) -> Message:
    target, body, context, hop, ttl, is_call = post
    if call.caller.role is Role.AGENT:
        strict = call.colony.services.settings.gate.mode == "enforce"
        if fault := impersonation(call.caller.name or "", context or {}, strict=strict):
            raise Refused(403, "forbidden", fault)
    return call.colony.ingress.message(
        target, body, context, hop, ttl=ttl, role=call.caller.role, call=is_call
    )


def _publisher(events: Feed[Event], message: Message) -> Callable[[str], None]:
    if not message.calls:
        raise BadQuery(_ONLY_CALLS)

    def publish(text: str) -> None:
        for start in range(0, len(text), _DELTA_CHARACTERS):
            data = {"text": text[start : start + _DELTA_CHARACTERS]}
            events.publish(Event("delta", data, message.target, message.trace_id))

    return publish


async def _batch(call: Call) -> list[Message]:
    content = call.content.rstrip()
    if content.count(b"\n") >= MAX_LINES:
        raise Refused(413, "too_many_lines", f"a batch may have {MAX_LINES} lines")
    try:
        check_size(content)
    except TooManyContainers as error:
        raise Refused(413, "payload_too_large", str(error)) from None
    messages = []
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            if line.strip():
                messages.append(_message(call, read_post(parse_json(line))))
        except Refused as error:
            raise Refused(
                error.status, error.error, f"line {number}: {error}", line=number
            ) from None
        except IngressRefused as error:
            raise Refused(
                413 if error.code == "headers_too_large" else 422,
                error.code,
                f"line {number}: {error}",
                line=number,
            ) from None
        if number % _LINES_PER_TURN == 0:
            await trio.lowlevel.checkpoint()
    if not messages:
        raise Refused(400, "invalid_json", "the batch holds no message")
    return messages


async def _upload(call: Call, key: str | None) -> Post:
    in_thread = trio.to_thread.run_sync
    path, parts = await in_thread(uploads.read_form, call.headers["content-type"], call.content)
    target = read_target(path)
    attachments = await in_thread(uploads.store, call.colony.services.blobs, parts, key)
    return Post(target, {"attachments": attachments})


async def _settled(call: Call, trace_id: str, seconds: float) -> JsonObject:
    status = "timeout"
    with call.service.waiting(seconds):
        await call.colony.traces.settled(trace_id)
        status = "settled"
    return {"status": status, **await call.colony.queries.outcome(trace_id)}
