"""The messages that cross call edges.

| message | hop | body |
|---|---|---|
| tool call | `route: "tool"`, `tool_name`, `tool_call_id` | a `tool_call` turn: the arguments |
| model request | `route: "model"`, perhaps `model_cell` | `messages`, `instructions`, `tools` |
| embeddings | `route: "embeddings"` | `texts`; the answer has `vectors` |
| notice | `route: "pending"`, `reason` | a turn that says why the answer takes longer |
| error | `error_code`, perhaps `retryable` | a turn that says what went wrong |
"""

from attrs import frozen

from colony.cell.bodies import text_turn
from colony.model.address import Address
from colony.model.json import JsonObject, dumps
from colony.model.message import Emission


def tool_request(name: str, arguments: JsonObject, call_id: str) -> Emission:
    turn = {"origin": "assistant", "type": "tool_call", "id": call_id, "text": dumps(arguments)}
    hop = {"route": "tool", "tool_name": name, "tool_call_id": call_id}
    return Emission(hop, {"messages": [turn]})


def pending(reason: str, text: str) -> Emission:
    """Tells the caller that the final answer is still to come."""
    body = {"messages": [text_turn("assistant", text)]}
    return Emission({"route": "pending", "reason": reason}, body)


def conversation(source: Address, channel: str, user: str, realm: str = "") -> JsonObject:
    """The context that a source gives on a call edge.

    Both ids stand behind the source's address and `realm`, such as the name of a key, so that no
    two sources can speak for one person. `realm` must hold no colon.
    """
    prefix = source[1:].replace("%", "%25").replace(":", "%3A") + (f"/{realm}" if realm else "")
    return {"channel": f"{prefix}:{channel}", "user_id": f"{prefix}:{user}"}


@frozen
class Erasure:
    """What an operator has asked the colony to forget."""

    channels: frozenset[str]
    user_id: str | None = None  # if it is a person; `channels` are then all of theirs

    def covers(self, context: JsonObject) -> bool:
        """Whether what was stored for a message with this context must go."""
        channel, user_id = context.get("channel"), context.get("user_id")
        in_channel = channel is not None and str(channel) in self.channels
        return in_channel or (user_id is not None and str(user_id) == self.user_id)
