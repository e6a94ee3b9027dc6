"""How a request fails, in OpenAI's form."""

from colony.cell import JsonObject

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

# For the `error_code` of an answer. Any other is the fault of what stands behind the cell: 502.
_STATUS = {
    "content_filter": 400,
    "context_length_exceeded": 400,
    "approval_rejected": 403,
    "erased": 410,
    "budget_exceeded": 429,
    "mailbox_full": 429,
    "rate_limit": 429,
    "cell_inactive": 503,
    "no_agent": 503,
    "timeout": 504,
}


class Failure(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.headers = headers or {}

    @classmethod
    def of_turn(cls, code: str, message: str) -> "Failure":
        # OpenAI's clients repeat a request after a 429 or 5xx, which would be a second turn.
        return cls(_STATUS.get(code, 502), code, message, headers={"x-should-retry": "false"})

    def to_json(self) -> JsonObject:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, usual)
        return {
            "error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        }


def invalid(param: str | None, message: str, code: str = "invalid_value") -> Failure:
    return Failure(400, code, message, param=param)
