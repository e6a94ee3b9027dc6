"""A request to the vault: how it is read, and what the journal may keep of it."""

from __future__ import annotations

from attrs import field, frozen

from cells.vault.safe import BROKER, USER
from colony.cell import CellError, Json, JsonObject, Message, Role, arguments, dumps_sorted

REDACTED = "[redacted]"

# All else is withheld, so a secret under a misspelt key or in a broken call is not kept either.
_PUBLIC_ARGUMENTS = frozenset({"op", "name", "grant_id", "use", "payload", "recipient_key"})
_PUBLIC_TURN_KEYS = frozenset({"origin", "type", "id", "text_id", "messages_id"})


@frozen
class Call:
    id: str
    op: str
    actor: str
    arguments: JsonObject = field(repr=False)

    @classmethod
    def read(cls, message: Message, body: JsonObject, broker: str) -> Call:
        """Raises `CellError` if the first turn is no call with an `op`."""
        match body.get("messages"):
            case [{"type": "tool_call", "text": str()} as turn, *_]:
                parsed = arguments(turn)
            case _:
                raise CellError("invalid_input", "the first turn must be a tool_call")
        if not isinstance(op := parsed.get("op"), str):
            raise CellError("invalid_input", "op: is required")
        if message.reply_to is not None:
            actor = BROKER if message.reply_to == broker else message.reply_to
        else:
            # Ingress stops an agent, but not one whose message waited for a vault to be added.
            actor = USER if message.role in (None, Role.OPERATOR) else str(message.role)
        return cls(turn.get("id") or "", op, actor, parsed)

    @property
    def name(self) -> str | None:
        return name if isinstance(name := self.arguments.get("name"), str) else None

    def text(self, key: str) -> str:
        if not (isinstance(value := self.arguments.get(key), str) and value):
            raise CellError("invalid_input", f"{key}: must be a string that is not empty")
        return value


def without_secrets(body: JsonObject) -> JsonObject | None:
    kept: JsonObject = dict.fromkeys(body, REDACTED)
    if isinstance(turns := body.get("messages"), list):
        kept["messages"] = list(map(_public_turn, turns))
    return None if kept == body else kept


def _public_turn(turn: Json) -> Json:
    if not isinstance(turn, dict):
        return REDACTED
    if turn.get("type") == "tool_result":
        # The vault's own answer counts as bound for the vault when no edge takes it.
        return _only(turn, _PUBLIC_TURN_KEYS | {"text"})
    kept = _only(turn, _PUBLIC_TURN_KEYS)
    if turn.get("type") == "tool_call" and isinstance(text := turn.get("text"), str):
        try:
            given = arguments(turn)
        except CellError:
            return kept
        public = _only(given, _PUBLIC_ARGUMENTS)
        kept["text"] = text if public == given else dumps_sorted(public)
    return kept


def _only(members: JsonObject, public: frozenset[str]) -> JsonObject:
    return {
        key: value if key in public and isinstance(value, str | None) else REDACTED
        for key, value in members.items()
    }
