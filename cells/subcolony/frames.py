"""Messages into the frames of a JSON bridge, and frames back into emissions. No I/O."""

from colony.cell import CellError, Delivery, Emission, JsonObject, dumps, text_turn

VERSION = 1


def request(delivery: Delivery, context_in: dict[str, str]) -> bytes:
    """Raises `CellError`. The `turn_id` is the message's id, so a repeat is known as one."""
    message = delivery.message
    if message.ttl <= 1:
        raise CellError("ttl_exhausted", "the message has no ttl left for the other colony")
    if not isinstance(delivery.body.get("messages"), list):
        raise CellError("invalid_input", 'the body has no "messages" array')
    crossing = {
        to: message.context[key] for key, to in context_in.items() if key in message.context
    }
    frame: JsonObject = {
        "v": VERSION,
        "type": "message",
        "trace_id": message.trace_id,
        "ttl": message.ttl - 1,
        "context": {"turn_id": message.id, **crossing},
        "body": delivery.body,
    }
    if delivery.is_call:
        frame["context"] = message.context | frame["context"]
        # That is an address of this colony.
        hop = {key: value for key, value in message.hop.items() if key != "model_cell"}
        frame |= {"call": True, "hop": hop}
    return dumps(frame).encode()


def turn_of(frame: JsonObject) -> str | None:
    context = frame.get("context")
    turn_id = context.get("turn_id") if isinstance(context, dict) else None
    return turn_id if isinstance(turn_id, str) else None


def reply(frame: JsonObject) -> Emission:
    return _read(frame, "reply", "error")


def unsolicited(frame: JsonObject, target: str) -> Emission:
    return _read(frame, "unsolicited", "unsolicited")._replace(target=target)


def failure(error: CellError, event: str = "error") -> Emission:
    hop = {"subcolony_event": event, "error_code": error.code, **error.hop}
    return Emission(hop, {"messages": [text_turn("assistant", error.text)]})


def _read(frame: JsonObject, event: str, failed_event: str) -> Emission:
    kind, body = frame.get("type"), frame.get("body")
    if kind == "message" and isinstance(body, dict):
        hop = frame["hop"] if isinstance(frame.get("hop"), dict) else {}
        failed = hop.get("error_code")
        return Emission(hop | {"subcolony_event": failed_event if failed else event}, body)
    if kind == "error":
        code = str(frame.get("error_code", "unknown"))[:100]
        text = f"{code}: {frame.get('detail', 'no detail')}"[:2000]
        return failure(CellError("child_error", text, child_error_code=code), failed_event)
    fault = "has no body" if kind == "message" else "is neither a message nor an error"
    return failure(CellError("child_error", f"the other colony's frame {fault}"), failed_event)
