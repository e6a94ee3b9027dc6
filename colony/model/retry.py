"""`cell.retry`: which failures are tried again, and after how long."""

from attrs import frozen

from colony.model.faults import Reader
from colony.model.json import JsonObject

MAX_ATTEMPTS = 100
MAX_WAIT_MS = 3_600_000


@frozen(kw_only=True)
class Retry:
    attempts: int = 3  # in all, the first included
    backoff_ms: int = 1000
    on: tuple[str, ...] = ()  # error codes; none stands for all
    idempotent: bool = False  # a message that may have had an effect can be run again


def is_retried(retry: Retry, hop: JsonObject, attempt: int, *, repeatable: bool) -> bool:
    """Whether the error in `hop` ends try number `attempt`, from 0, with another try.

    A cell sets `hop.retryable` to true if nothing happened, and to false if no try will do.
    """
    retryable = hop.get("retryable")
    wanted = hop["error_code"] in retry.on if retry.on else retryable is not False
    safe = repeatable or retry.idempotent or retryable is True
    return wanted and safe and attempt + 1 < retry.attempts


def retry_wait_ms(retry: Retry, hop: JsonObject, attempt: int, chance: float) -> float:
    """`chance` is from 0 to 1. It spreads the tries of messages that failed together."""
    asked = hop.get("retry_after_ms")
    if isinstance(asked, int | float) and asked > 0:
        return min(asked, MAX_WAIT_MS) * (1 + chance / 10)
    return min(retry.backoff_ms << attempt, MAX_WAIT_MS) * (1 + chance / 2)


def read_retry(block: Reader) -> Retry:
    block.only(("attempts", "backoff_ms", "on", "idempotent"))
    retry = Retry(
        attempts=block.get("attempts", int, 3),
        backoff_ms=block.get("backoff_ms", int, 1000),
        on=block.strings("on"),
        idempotent=block.get("idempotent", bool, False),
    )
    if not 1 <= retry.attempts <= MAX_ATTEMPTS:
        block.fault("attempts", f"must be 1 to {MAX_ATTEMPTS}")
    if not 0 <= retry.backoff_ms <= MAX_WAIT_MS:
        block.fault("backoff_ms", f"must be 0 to {MAX_WAIT_MS}")
    return retry
