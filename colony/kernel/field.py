"""The pheromone field: one decaying trace per location and signal type.

A row holds the strength at the tick of its last write and the tick at which it is gone. Decay is
computed on reading, so a tick touches only the traces that vanish.
"""

import json
import math
import time

from attrs import evolve, field, frozen

from colony.kernel.database import MEMORY, Database, StrPath, encode, opened
from colony.kernel.rules import EVAPORATION_PER_TICK, SOURCE_MULTIPLIER
from colony.kernel.values import Clock, ColonySignal, SignalType, clamp, expect, within

_SCHEMA = """
CREATE TABLE IF NOT EXISTS kernel_traces (
    id INTEGER PRIMARY KEY, location TEXT NOT NULL, signal_type TEXT NOT NULL,
    strength REAL NOT NULL, decay_rate REAL NOT NULL, source TEXT NOT NULL, evidence TEXT NOT NULL,
    updated_at REAL NOT NULL, written_tick INTEGER NOT NULL, gone_tick INTEGER NOT NULL,
    UNIQUE (location, signal_type));
CREATE INDEX IF NOT EXISTS kernel_traces_gone ON kernel_traces (gone_tick);
"""
_STRENGTH = f"strength - {EVAPORATION_PER_TICK} * decay_rate * (? - written_tick)"
_ONE = "WHERE location = ? AND signal_type = ?"


@frozen
class PheromoneConfig:
    """`evaporation_per_tick` is accepted for compatibility; the base rate is always 0.1."""

    min_strength: float = field(default=0.0, validator=within())
    max_strength: float = field(default=10.0, validator=within(0, 1e12))
    reinforce_on_read_delta: float = field(default=0.15, validator=within())
    evaporation_per_tick: float = EVAPORATION_PER_TICK

    def __attrs_post_init__(self) -> None:
        if self.min_strength > self.max_strength:
            raise ValueError("min_strength: must not exceed max_strength")


class PheromoneStore:
    def __init__(
        self,
        config: PheromoneConfig | None = None,
        *,
        db_path: StrPath | Database = MEMORY,
        clock: Clock = time.time,
    ) -> None:
        self._config = config or PheromoneConfig()
        expect("config", self._config, PheromoneConfig)
        self._db = opened(db_path)
        self._clock = clock
        self._db.run(_SCHEMA)

    def __len__(self) -> int:
        return self.count()

    @property
    def tick_count(self) -> int:
        return int(self._db.get("tick_count", 0))

    def count(self) -> int:
        return int(self._db.run("SELECT count(*) FROM kernel_traces")[0][0])

    def deposit(self, signal: ColonySignal, trust_factor: float = 1.0) -> None:
        """Add to a trace. The deposit's rate, source, evidence and time replace the trace's."""
        if not trust_factor >= 0:
            raise ValueError(f"trust_factor: {trust_factor} is not 0 or more")
        added = signal.strength * SOURCE_MULTIPLIER[signal.source] * trust_factor
        with self._db.transaction():
            self._write(signal, self.sense(signal.location, signal.signal_type) + added)

    def reinforce(self, location: str, signal_type: SignalType) -> None:
        """Strengthen a trace a little, if there is one."""
        with self._db.transaction():
            if trace := self.trace(location, signal_type):
                strength = trace.strength + self._config.reinforce_on_read_delta
                self._write(evolve(trace, last_reinforced=self._clock()), strength)

    def sense(self, location: str, signal_type: SignalType) -> float:
        sql = f"SELECT {_STRENGTH} FROM kernel_traces {_ONE}"
        rows = self._db.run(sql, self.tick_count, location, signal_type)
        return float(rows[0][0]) if rows else 0.0

    def trace(self, location: str, signal_type: SignalType) -> ColonySignal | None:
        return next(iter(self._select(_ONE, location, signal_type)), None)

    def strengths(self, signal_type: SignalType) -> dict[str, float]:
        """Of every trace of this type, by location."""
        sql = f"SELECT location, {_STRENGTH} FROM kernel_traces WHERE signal_type = ?"
        return dict(self._db.run(sql, self.tick_count, signal_type))

    def top_signals(self, k: int = 10) -> list[ColonySignal]:
        """Strongest first, and among equals the oldest."""
        return self._select("ORDER BY current DESC, id LIMIT ?", max(k, 0))

    def tick(self, ticks: int = 1) -> int:
        """Returns how many traces vanished."""
        with self._db.transaction():
            now = self.tick_count + ticks
            self._db.put("tick_count", now)
            self._db.run("DELETE FROM kernel_traces WHERE gone_tick <= ?", now)
            return int(self._db.run("SELECT changes()")[0][0])

    def clear(self) -> None:
        with self._db.transaction():
            self._db.run("DELETE FROM kernel_traces")
            self._db.put("tick_count", 0)

    def _select(self, clause: str, *values: object) -> list[ColonySignal]:
        rows = self._db.run(
            f"SELECT location, signal_type, {_STRENGTH} AS current, decay_rate, source, evidence,"
            f" updated_at FROM kernel_traces {clause}",
            self.tick_count,
            *values,
        )
        return [
            ColonySignal(location, kind, strength, rate, source, json.loads(evidence), at)
            for location, kind, strength, rate, source, evidence, at in rows
        ]

    def _write(self, signal: ColonySignal, strength: float) -> None:
        floor = self._config.min_strength
        strength = clamp(strength, floor, self._config.max_strength)
        step = EVAPORATION_PER_TICK * signal.decay_rate.value
        # The quotient may round either way; the subtraction that readers do has the last word.
        life = max(1, math.floor((strength - floor) / step) - 1)
        while strength - step * life > floor:
            life += 1
        now = self.tick_count
        self._db.run(
            "INSERT INTO kernel_traces VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"
            " ON CONFLICT (location, signal_type) DO UPDATE SET strength = ?3, decay_rate = ?4,"
            " source = ?5, evidence = ?6, updated_at = ?7, written_tick = ?8, gone_tick = ?9",
            signal.location,
            signal.signal_type,
            strength,
            signal.decay_rate.value,
            signal.source,
            encode(signal.evidence),
            signal.last_reinforced,
            now,
            now + life,
        )
