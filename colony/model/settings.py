"""`colony.json`. Each field is the key of the same name."""

from typing import Any, ClassVar, Literal

from attrs import field, frozen

from colony.model.address import Address
from colony.model.faults import Faults, pointer_to
from colony.model.json import JsonObject
from colony.model.structure import Invalid, structure
from colony.model.violation import Violation

MIB = 1024 * 1024

# Older trees set these. They are accepted and change nothing.
WITHOUT_EFFECT = ("restart_max_retries", "log_default_level")


def _number(default: float | None, minimum: float, maximum: float = 2**63 - 1) -> Any:
    def check(value: float) -> str | None:
        if minimum <= value <= maximum:
            return None
        if minimum == maximum:
            return f"must be {minimum}"
        return f"must be at least {minimum}" if value < minimum else f"must be at most {maximum}"

    return field(default=default, metadata={"check": check})


@frozen
class Receipts:
    closed: ClassVar[bool] = True

    to: Address


@frozen
class GateSettings:
    closed: ClassVar[bool] = True

    mode: Literal["off", "observe", "enforce"] = "observe"
    watch_seconds: float = _number(60, 0)
    watch_min_messages: int = _number(5, 0)
    auto_undo: bool = False
    rehearse: int = _number(0, 0, 10_000)


@frozen
class PerBudget:
    closed: ClassVar[bool] = True

    by: str  # CEL
    max_llm_calls: int | None = _number(None, 0)
    max_cost: float | None = _number(None, 0)


@frozen
class BudgetSettings:
    closed: ClassVar[bool] = True

    max_llm_calls: int | None = _number(None, 0)
    max_cost: float | None = _number(None, 0)
    period_seconds: float = _number(86_400, 1)
    per: PerBudget | None = None


@frozen
class Settings:
    schema_version: int = _number(1, 1, 1)
    mailbox_default_capacity: int = _number(1000, 1)
    message_timeout_default_ms: int = _number(60_000, 0)
    idle_timeout_default_ms: int = _number(60_000, 0)
    message_default_ttl: int = _number(64, 1, 2**32 - 1)
    ttl_notice: bool = False
    mutation_receipts: Receipts | None = None
    blob_inline_max_bytes: int = _number(65_536, 0)
    blob_max_recursion_depth: int = _number(64, 0)
    slot_park_max: int = _number(64, 0)
    strict_validation: bool = False
    shutdown_drain_timeout_ms: int = _number(10_000, 0)
    watchdog_threshold: int = _number(5, 1)
    watchdog_period_ms: int = _number(100, 1)
    watchdog_on_trip: Literal["exit", "log-only"] = "exit"
    restart_max_retries: int = _number(5, 0)
    log_default_level: str = "info"
    mailbox_overflow_cap_messages: int = _number(100_000, 0)
    mailbox_overflow_cap_bytes: int = _number(256 * MIB, 0)
    mailbox_overflow_spill_messages: int = _number(10_000, 0)
    mailbox_overflow_spill_bytes: int = _number(32 * MIB, 0)
    mailbox_overflow_memory_bytes: int = _number(256 * MIB, 0)
    durability: Literal["normal", "full"] = "normal"
    retention_days: float | None = _number(None, 0)
    gate: GateSettings = GateSettings()
    budget: BudgetSettings | None = None


def parse_settings(document: JsonObject) -> Settings:
    """Raises `Faults` with one violation for each key that is wrong."""
    faults = []
    for key, value in document.items():
        try:
            structure(Settings, {key: value}, closed=True)
        except Invalid as error:
            faults.append(Violation("schema", pointer_to("", *error.key.split(".")), error.problem))
    if faults:
        raise Faults(faults)
    return structure(Settings, document)
