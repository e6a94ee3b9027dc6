"""Nominates what nobody uses. Nothing here deletes."""

import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from colony.kernel.database import StrPath
from colony.kernel.field import PheromoneStore
from colony.kernel.values import Clock, PruningCandidate, SignalType, expect
from colony.model.json import Json

Registry: TypeAlias = Mapping[str, Mapping[str, Json]]

STALE_SECONDS = 30 * 86400
IN_USE_AT = 2.0
FEW_CALLS = 5
SHARED_LINES = 0.8
DERIVED_TRACES = 10_000
ARCHIVE = Path("docs/plans/archived")
_NOT_SOURCE = frozenset({"tests", "docs", "node_modules", "venv", "site-packages"})


class PruningDaemon:
    def __init__(
        self,
        pheromone_store: PheromoneStore | None = None,
        repo_root: StrPath = ".",
        *,
        clock: Clock = time.time,
    ) -> None:
        self._field = PheromoneStore() if pheromone_store is None else pheromone_store
        self._root = Path(repo_root)
        self._clock = clock

    def scan(self, registry: Registry | None = None) -> list[PruningCandidate]:
        """Candidates among the registry's entries, or else among the dependency traces."""
        if registry is None:
            registry = {
                trace.location: {"last_used": trace.last_reinforced, "call_count": 1}
                for trace in self._field.top_signals(DERIVED_TRACES)
                if trace.signal_type is SignalType.DEPENDENCY
            }
        expect("module_registry", registry, Mapping)
        judged = (self._judge(path, entry) for path, entry in registry.items())
        candidates = [c for c in judged if c and not self._protected(c.module_path)]
        return sorted(candidates, key=lambda candidate: -candidate.confidence)

    def report(self) -> dict[str, list[PruningCandidate]]:
        """Candidates among the Python packages under the repository's root, by cause."""
        packages = self._packages()
        specs = {name: _lines(folder / "SPEC.md") for name, folder in packages.items()}
        tested = {
            part.removesuffix(".py").removeprefix("test_")
            for test in self._root.rglob("test_*.py")
            for part in test.relative_to(self._root).parts
        }
        return {
            "unused": [
                PruningCandidate(name, 0.0, 0, None, "No use of it is on record.", 0.90)
                for name in packages
                if not (self._used(name) or self._used(name.removeprefix("src/").replace("/", ".")))
            ],
            "duplicate": [
                PruningCandidate(copy, 0.0, 0, first, f"Its SPEC.md repeats {first}'s.", 0.85)
                for first, copy in itertools.combinations(filter(specs.get, specs), 2)
                if len(specs[first] & specs[copy]) / len(specs[first] | specs[copy]) >= SHARED_LINES
            ],
            "no_tests": [
                PruningCandidate(name, 0.0, 0, None, "It has no tests.", 0.60)
                for name, folder in packages.items()
                if folder.name not in tested
            ],
            "stale_docs": [],
        }

    def archive(self, candidate: PruningCandidate, dry_run: bool = True) -> Path:
        """Move a candidate into the archive folder, and return its place there."""
        root = self._root.resolve()
        source = (root / candidate.module_path).resolve()
        if not source.is_relative_to(root) or not source.exists():
            raise ValueError(f"{candidate.module_path}: no such path inside {root}")
        destination = root / ARCHIVE / source.name
        if destination.is_relative_to(source):
            raise ValueError(f"{candidate.module_path}: the archive lies inside it")
        if destination.exists():
            raise ValueError(f"{destination}: already exists; move it away first")
        if not dry_run:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
        return destination

    def _judge(self, path: str, entry: Mapping[str, Json]) -> PruningCandidate | None:
        expect("a key of module_registry", path, str)
        expect(path, entry, Mapping)
        last_used, calls = entry.get("last_used", 0.0), entry.get("call_count", 0)
        if not isinstance(last_used, int | float) or not isinstance(calls, int):
            raise ValueError(f"{path}: last_used must be a number and call_count an integer")
        original = entry.get("duplicate_of")
        stale = self._clock() - last_used > STALE_SECONDS
        rules = (
            (bool(original), 0.85, f"It duplicates {original}."),
            (calls == 0 and last_used == 0, 0.90, "It has never been used."),
            (calls == 0 and stale, 0.70, "It has no calls and has been idle for over 30 days."),
            (calls < FEW_CALLS and stale, 0.50, "It has few calls and none in 30 days."),
        )
        for applies, confidence, reason in rules:
            if applies:
                return PruningCandidate(path, last_used, calls, original, reason, confidence)
        return None

    def _protected(self, path: str) -> bool:
        return (
            self._field.sense(path, SignalType.HUMAN_PRIORITY) > 0
            or self._field.sense(path, SignalType.DEPENDENCY) >= IN_USE_AT
        )

    def _used(self, path: str) -> bool:
        return self._protected(path) or self._field.sense(path, SignalType.DEPENDENCY) > 0

    def _packages(self) -> dict[str, Path]:
        folders = (f.parent.relative_to(self._root) for f in self._root.rglob("*/__init__.py"))
        return {
            folder.as_posix(): self._root / folder
            for folder in sorted(folders)
            if not any(part in _NOT_SOURCE or part.startswith(".") for part in folder.parts)
        }


def _lines(path: Path) -> set[str]:
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    return {line.strip() for line in text.splitlines()} - {""}
