"""Why a message got no answer, and what a provider's many ways of saying no come to.

A `Failure` holds the provider's words whole, so it may hold a key. Only `report` leaves the cell.
"""

import re
from typing import Literal

from colony.cell import Json, JsonObject, redact

Source = Literal["parse", "translate", "wire"]

_LONGEST = {"detail": 1000}
_LONGEST_OTHER = 500

_BY_STATUS = {
    401: ("auth", "unauthorized"),
    403: ("auth", "unauthorized"),
    404: ("model_not_found", "model_not_found"),
    429: ("rate_limit", "rate_limited"),
}
_QUOTAS = {
    **dict.fromkeys(
        ("usage_limit_reached", "insufficient_quota", "billing_error"), "quota_exhausted"
    ),
    "usage_not_included": "plan_not_included",
}
# An error in a stream has no status.
_STATUS_BY_NAME = {
    **dict.fromkeys(("usage_limit_reached", "insufficient_quota", "usage_not_included"), 429),
    **dict.fromkeys(("server_error", "api_error"), 500),
    "timeout_error": 504,
    "overloaded_error": 529,
}
_FILTERED = {"content_filter", "content_policy_violation", "image_content_policy_violation"}
_TRY_AGAIN = re.compile(r"try again in (\d{1,6}(?:\.\d+)?) ?(ms|s)")
_THROTTLED = re.compile("rate[ _-]limit|too many requests", re.IGNORECASE)
# Few servers have a code for it.
_TOO_LONG = re.compile(
    "context[ _](length|window|size|limit)|maximum (prompt|model) length|(prompt|input) is too long"
    "|input token count.*exceeds|reduce the length of the messages",
    re.IGNORECASE,
)


class Failure(Exception):
    """`code` becomes `hop.error_code`; the rest becomes `meta.error`."""

    def __init__(
        self, code: str, source: Source, detail: str, *, retryable: bool = False, **facts: Json
    ) -> None:
        super().__init__(code)
        self.code = code
        self.retryable = retryable
        self.facts: JsonObject = {"source": source, "detail": detail, **facts}

    def report(self, secrets: list[str]) -> JsonObject:
        return {
            key: _cut(redact(fact, secrets), _LONGEST.get(key, _LONGEST_OTHER))
            if isinstance(fact, str) and key not in ("source", "kind")
            else fact
            for key, fact in self.facts.items()
            if fact is not None
        }


def bad_input(detail: str) -> Failure:
    return Failure("invalid_input", "parse", detail)


def bad_reply(detail: str) -> Failure:
    return Failure("provider_error", "parse", detail)


def untranslatable(detail: str) -> Failure:
    return Failure("provider_error", "translate", detail)


def of_status(status: int, document: Json, text: str, *, chat: bool) -> Failure:
    """For a reply that is not 2xx. `text` stands in where `document` explains nothing."""
    error = error_in(document)
    message = words(error) or text.strip()
    detail = f"the provider answered {status}"
    if 300 <= status < 400:
        detail += ", a redirect, which is not followed; correct base_url"
    # Gateways answer a chat call with 403 for flagged content, which no other key would cure.
    return _classified(None if chat and status == 403 else status, status, error, detail, message)


def of_body(document: JsonObject) -> Failure:
    """For an `error` inside a 2xx reply."""
    error = error_in(document)
    message = words(error)
    stated = (_status(error.get(key)) for key in ("code", "status", "http_status"))
    status = next(filter(None, stated), None)
    names = _names(error)
    status = status or next(filter(None, map(_STATUS_BY_NAME.get, names)), None)
    if not status and _THROTTLED.search(" ".join([message, *names])):
        status = 429
    failure = _classified(status, status, error, "the provider reported an error", message)
    failure.facts["in_body"] = True
    return failure


def error_in(document: Json) -> JsonObject:
    """The error object of a reply, wherever this provider puts it."""
    match document:
        case [dict() as first, *_]:
            return error_in(first)
        case {"error": dict() as error}:
            return error
        case {"error": str() as message} | {"detail": str() as message}:
            return {**document, "message": message}
        case dict():
            return document
    return {}


def words(error: JsonObject) -> str:
    # A router's own message may be no more than "Provider returned error".
    match error:
        case {"message": str() as message, "metadata": {"raw": str() as raw}}:
            return f"{message}: {raw}"
        case {"message": str() as message}:
            return message
    return ""


def _names(error: JsonObject) -> list[str]:
    return [name for name in (error.get("code"), error.get("type")) if isinstance(name, str)]


def _classified(
    counts_as: int | None, status: int | None, error: JsonObject, detail: str, message: str
) -> Failure:
    code, kind = _BY_STATUS.get(counts_as or 0, ("provider_error", "provider_error"))
    facts: JsonObject = {"upstream_status": status, "upstream_message": message}
    if isinstance(name := error.get("code"), str):
        facts["upstream_code"] = name
    quota = next(filter(None, map(_QUOTAS.get, _names(error))), None)
    if quota or status == 402 or "credit balance is too low" in message:
        kind = quota or "quota_exhausted"
        for key in ("resets_at", "plan_type"):
            if isinstance(error.get(key), int | float | str):
                facts[key] = error[key]
    elif kind == "rate_limited" and (wait := _TRY_AGAIN.search(message)):
        facts["retry_after_ms"] = round(float(wait[1]) * (1000 if wait[2] == "s" else 1))
    elif _FILTERED.intersection(_names(error)):
        kind = "content_filter"
    elif code == "provider_error" and (status == 413 or _TOO_LONG.search(f"{name} {message}")):
        kind = "context_length_exceeded"
    elif status and 500 <= status < 600:
        kind = "transient"
    retryable = kind in ("rate_limited", "transient") or status == 408
    detail = f"{detail}: {message}" if message else detail
    return Failure(code, "wire", detail, retryable=retryable, kind=kind, **facts)


def _status(value: Json) -> int | None:
    if isinstance(value, str) and re.fullmatch("[0-9]{1,9}", value):
        return int(value)
    return int(value) if type(value) in (int, float) and 0 < value < 2**31 else None


def _cut(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")
