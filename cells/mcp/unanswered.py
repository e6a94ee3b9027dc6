"""Which request a line answered that was too long to read, and so showed no id."""

from mcp_types import (
    INTERNAL_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)

from colony.process import MAX_LINE_BYTES

_TOO_LARGE = ErrorData(
    code=INTERNAL_ERROR, message=f"the answer is larger than {MAX_LINE_BYTES} bytes"
)


class Unanswered:
    """Once as few requests wait as answers were lost, those are the ones. No other call suffers."""

    def __init__(self) -> None:
        self._ids: set[RequestId] = set()
        self._lost = 0

    def sent(self, message: JSONRPCMessage) -> None:
        match message:
            case JSONRPCRequest():
                self._ids.add(message.id)
            case JSONRPCNotification(method="notifications/cancelled", params={"requestId": id_}):
                self._ids.discard(id_)
                self._lost = 0  # It may have been this one's.

    def heard(self, message: JSONRPCMessage) -> list[JSONRPCError]:
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            self._ids.discard(message.id)
        return self._errors()

    def lost_one(self) -> list[JSONRPCError]:
        self._lost += 1
        return self._errors()

    def _errors(self) -> list[JSONRPCError]:
        if len(self._ids) > self._lost:
            return []
        ids, self._ids, self._lost = self._ids, set(), 0
        return [JSONRPCError(jsonrpc="2.0", id=id_, error=_TOO_LARGE) for id_ in ids]
