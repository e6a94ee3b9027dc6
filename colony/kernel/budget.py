"""One budget for the whole kernel: seven dimensions, used up over a period."""

import logging
import math
import os
import time
from pathlib import Path

import attrs
import yaml
from attrs import field, frozen

from colony.kernel.database import MEMORY, Database, StrPath, opened
from colony.kernel.values import Clock, ResourceCost, expect, within
from colony.model.json import JsonObject

DIMENSIONS = tuple(attrs.fields_dict(ResourceCost))
_SATURATING = frozenset({"risk_level", "merge_risk", "security_exposure"})


@frozen
class ResourceBudget:
    """The caps. A `period_seconds` of 0 or less never ends."""

    max_llm_calls: int = field(default=500, validator=within())
    max_runtime_seconds: float = field(default=3600.0, validator=within())
    max_risk_level: float = field(default=0.8, validator=within(0, 1))
    max_human_attention_minutes: float = field(default=120.0, validator=within())
    max_merge_risk: float = field(default=0.7, validator=within(0, 1))
    max_doc_debt: float = field(default=1000.0, validator=within())
    max_security_exposure: float = field(default=0.5, validator=within(0, 1))
    period_seconds: float = field(default=86400.0, validator=within(-math.inf))

    def cap(self, dimension: str) -> float:
        cap: float = getattr(self, f"max_{dimension}")
        return cap


def configured_budget() -> ResourceBudget:
    """The defaults, overridden by the `budget` map of kernel.yaml where there is one."""
    path = Path(os.environ.get("CODOMYRMEX_COLONY_CONFIG", "config/colony_kernel"), "kernel.yaml")
    try:
        document = yaml.safe_load(path.read_bytes())
    except FileNotFoundError:
        return ResourceBudget()
    except (OSError, yaml.YAMLError) as error:
        logging.getLogger(__name__).warning("%s is ignored: %s", path, error)
        return ResourceBudget()
    caps = document.get("budget") if isinstance(document, dict) else None
    if not isinstance(caps, dict):
        return ResourceBudget()
    known = attrs.fields_dict(ResourceBudget)
    try:
        return ResourceBudget(**{key: value for key, value in caps.items() if key in known})
    except ValueError as error:
        raise ValueError(f"{path}: budget.{error}") from None


def _sum(dimension: str, used: float, more: float) -> float:
    return min(1.0, used + more) if dimension in _SATURATING else used + more


class ResourceLedger:
    """Checking reserves nothing, and consuming never fails."""

    def __init__(
        self,
        budget: ResourceBudget | None = None,
        *,
        db_path: StrPath | Database = MEMORY,
        clock: Clock = time.time,
    ) -> None:
        self.budget = budget or ResourceBudget()
        expect("budget", self.budget, ResourceBudget)
        self._db = opened(db_path)
        self._clock = clock
        self._db.setdefault("usage", self._unused())

    def usage(self) -> JsonObject:
        """The use of each dimension, `money` and `period_start`. Starts a new period when due."""
        with self._db.transaction():
            usage: JsonObject = self._db.get("usage")
            if 0 < self.budget.period_seconds <= self._clock() - usage["period_start"]:
                return self.reset_period()
            return usage

    def exceeded_by(self, estimate: ResourceCost) -> list[str]:
        """The dimensions that the estimate would take past their cap."""
        expect("estimate", estimate, ResourceCost)
        usage = self.usage()
        return [
            name
            for name in DIMENSIONS
            if _sum(name, usage[name], getattr(estimate, name)) > self.budget.cap(name)
        ]

    def check_budget(self, estimate: ResourceCost) -> tuple[bool, str]:
        """Whether the estimate fits, and the reason."""
        over = self.exceeded_by(estimate)
        return not over, f"over budget: {', '.join(over)}" if over else "within budget"

    def consume(self, cost: ResourceCost, money: float = 0.0) -> None:
        expect("cost", cost, ResourceCost)
        with self._db.transaction():
            usage = self.usage()
            for name in DIMENSIONS:
                usage[name] = _sum(name, usage[name], getattr(cost, name))
            usage["money"] += money
            self._db.put("usage", usage)

    def reset_period(self) -> JsonObject:
        usage = self._unused()
        self._db.put("usage", usage)
        return usage

    def usage_summary(self) -> JsonObject:
        usage = self.usage()
        return {
            **{n: {"used": round(usage[n], 3), "max": self.budget.cap(n)} for n in DIMENSIONS},
            "period_start": usage["period_start"],
        }

    def _unused(self) -> JsonObject:
        return {**attrs.asdict(ResourceCost()), "money": 0.0, "period_start": self._clock()}
