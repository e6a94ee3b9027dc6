"""A case is all that the gate knows of one mutation, and a row of `gate_cases`. Functions block.

held -> declined | running        running -> success | failure | inconclusive
"""

from typing import Literal, TypeAlias

import apsw
import cattrs
import orjson
from attrs import field, frozen

from colony.model.json import JsonObject, dumps
from colony.runtime.gate.findings import Finding
from colony.runtime.rewiring.verdicts import Proposal
from colony.storage import gate_cases

Status: TypeAlias = Literal["held", "declined", "running", "success", "failure", "inconclusive"]
Decision: TypeAlias = Literal["approve", "reject"]


@frozen
class Ruling:
    trust: float
    role: str
    decision: str
    score: float
    reason: str
    required_evidence: tuple[str, ...]
    findings: tuple[Finding, ...]
    enforced: bool


@frozen
class Hold:
    """What a person is shown, and who is told of their decision."""

    plan: JsonObject
    footprint: dict[str, int]
    cell: str | None
    message_id: str | None
    trace_id: str | None
    examples: tuple[JsonObject, ...] = ()  # of its rehearsal. An erasure drops them


@frozen
class Tally:
    """A message and all that follows from it count once."""

    messages: int = 0
    failed: int = 0


@frozen
class Mean:
    turns: int
    mean: float | None


@frozen
class Evidence:
    before: Tally
    during: Tally
    crashes: int
    crossed: int  # clean messages of others that took a new way
    scores: dict[str, tuple[Mean, Mean]] = field(factory=dict)  # by check: before, and during


@frozen
class Watch:
    started_at: float
    ends_at: float
    graph_version: int
    paths: tuple[str, ...]
    evidence: Evidence | None = None
    interrupted: bool = False  # the daemon has died once during it


@frozen
class Case:
    id: str
    agent: str
    created_at: int
    scope: str
    target: str
    proposal: Proposal
    ruling: Ruling
    status: Status = "held"
    reason: str | None = None  # for the status
    hold: Hold | None = None
    decision: Decision | None = None
    decided_by: str | None = None
    watch: Watch | None = None
    undo: Literal["due", "done", "failed"] | None = None
    rehearsal: JsonObject | None = None  # the report, without its examples
    by_workshop: bool = False

    def verdict_json(self) -> JsonObject:
        """What the verdict of its mutation gains."""
        return {"gate": self.gate_json()} | (
            {"rehearsal": self.rehearsal} if self.rehearsal else {}
        )

    def gate_json(self) -> JsonObject:
        ruling: JsonObject = converter.unstructure(self.ruling)
        findings = [finding.to_json() for finding in self.ruling.findings]
        return {"agent": self.agent, **ruling, "findings": findings}


converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})


def put(connection: apsw.Connection, case: Case) -> None:
    pending = case.status in ("held", "running") or case.undo == "due"
    gate_cases.put(connection, case.id, case.status, pending, dumps(converter.unstructure(case)))


def find(connection: apsw.Connection, case_id: str) -> Case | None:
    return next(map(parse, gate_cases.with_id(connection, case_id)), None)


def held(connection: apsw.Connection) -> list[Case]:
    return sorted(map(parse, gate_cases.pending(connection, "held")), key=lambda case: case.id)


def unfinished(connection: apsw.Connection) -> list[Case]:
    return list(map(parse, gate_cases.unfinished(connection)))


def watched(connection: apsw.Connection, ended: int) -> list[Case]:
    """All running watches and the last ones that ended, newest first."""
    found = gate_cases.pending(connection, "running") + gate_cases.last_ended(connection, ended)
    return sorted(map(parse, found), key=lambda c: -c.watch.graph_version if c.watch else 0)


def parse(stored: str) -> Case:
    return converter.structure(orjson.loads(stored), Case)
