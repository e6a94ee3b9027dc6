"""Telling an answer from a request. An answer never takes a call edge."""

from colony.model.message import Message


def is_notice(message: Message) -> bool:
    return message.hop.get("route") == "pending"


def is_answer(message: Message) -> bool:
    hop, route = message.hop, message.hop.get("route")
    if "finish_reason" in hop or hop.get("error_code") or route in ("answer", "error", "pending"):
        return True
    turns = (message.body.value or {}).get("messages")
    last = turns[-1] if isinstance(turns, list) and turns else None
    # A request for a model may end in any turn.
    if route == "model" or not isinstance(last, dict):
        return False
    if last.get("type") == "tool_result":
        return True
    said = last.get("origin") == "assistant" and last.get("type") == "text"
    return said and route is None and bool(message.calls)
