"""The rows of `spending`: what each value of `budget.per.by` has used. Every function blocks."""

import apsw

from colony.model.settings import PerBudget

# More than the one row that a new period adds, so the table shrinks to those that are running.
_SWEPT = 8


def count_call(
    connection: apsw.Connection, key: bytes, cap: PerBudget, now: float, period_seconds: float
) -> str | None:
    """Count one call, or say which cap leaves no room for it."""
    start, calls, cost = _running(connection, key, now, period_seconds)
    for name, used, most in (
        ("max_llm_calls", calls, cap.max_llm_calls),
        ("max_cost", cost, cap.max_cost),
    ):
        # A sum of floats may fall a hair short of the cap that it has reached.
        if most is not None and round(used, 12) >= most:
            return f"budget.per.{name} is {most:g}, and {used:g} is used in this period"
    connection.execute("REPLACE INTO spending VALUES (?, ?, ?, ?)", (key, start, calls + 1, cost))
    return None


def uncount_call(connection: apsw.Connection, key: bytes) -> None:
    connection.execute(
        "UPDATE spending SET llm_calls = max(0, llm_calls - 1) WHERE key = ?", (key,)
    )


def charge(
    connection: apsw.Connection, key: bytes, more: float, now: float, period_seconds: float
) -> None:
    start, calls, cost = _running(connection, key, now, period_seconds)
    connection.execute(
        "REPLACE INTO spending VALUES (?, ?, ?, ?)", (key, start, calls, cost + more)
    )


def _running(
    connection: apsw.Connection, key: bytes, now: float, period_seconds: float
) -> tuple[float, int, float]:
    """The start, calls and cost of the key's period. If none is running, one begins now."""
    ended = now - period_seconds
    found: tuple[float, int, float] | None = connection.execute(
        "SELECT period_start, llm_calls, cost FROM spending WHERE key = ? AND period_start > ?",
        (key, ended),
    ).get
    if found is None:
        connection.execute(
            "DELETE FROM spending WHERE key IN"
            " (SELECT key FROM spending WHERE period_start <= ? LIMIT ?)",
            (ended, _SWEPT),
        )
    return found or (now, 0, 0.0)
