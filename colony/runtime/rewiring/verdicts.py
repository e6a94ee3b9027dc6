"""Who asks for a mutation, and the answers that they get."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import apsw
from attrs import evolve, field, frozen

from colony.model.address import Address
from colony.model.json import Json, JsonObject, dumps
from colony.model.message import Role
from colony.model.redaction import redact_as
from colony.model.substitution import env_tokens
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.edits import named_only
from colony.mutation.facts import Facts
from colony.mutation.plan import Plan, Refusal
from colony.storage.history import LogRow

Planner: TypeAlias = Callable[[Topology, Facts], Plan | Refusal]

# Refusals that say nothing about the mutation, so that the same one may succeed later.
PASSING = ("db", "shutdown_draining")


@frozen
class Proposal:
    """What an agent says for its mutation."""

    rationale: str = ""
    expected_outcome: str = ""
    evidence: Json = None


@frozen
class Origin:
    cell: Address | None = None
    role: Role | None = Role.OPERATOR
    agent: str | None = None
    # With one, a repeat of the request after a crash gets the first verdict and builds nothing.
    message_id: str | None = None
    trace_id: str | None = None
    proposal: Proposal = Proposal()
    # It came through a workshop, so the gate enforces in every mode.
    workshop: Literal["supervised", "autonomous"] | None = None
    awaited: tuple[object, ...] = ()  # the result of each `NotYet` that this request has met

    @property
    def author(self) -> str | None:
        """The agent's name at the gate, or `None` for an operator."""
        return self.cell or self.agent

    def is_enforced(self, mode: str) -> bool:
        """Whether a gate in this mode acts on its verdict."""
        return self.author is not None and (mode == "enforce" or self.workshop is not None)


@frozen
class Verdict:
    """The answer to a request for a change. Cells and HTTP clients get the same document."""

    outcome: str  # committed, held, rejected, unchanged, or of a preview, valid
    document: JsonObject

    @classmethod
    def of(cls, slot: str, outcome: JsonObject) -> Verdict:
        return cls(outcome["outcome"], {slot: outcome})


@frozen
class Attempt:
    """What gets one row in the log: a mutation, an entry of a manifest, or an atomic manifest."""

    id: str
    document: Json = field(repr=False)  # as submitted
    origin: Origin
    now: int
    kind: Literal["mutation", "undo", "prune"] = "mutation"
    index: int = 0  # in its manifest
    undo_of: str | None = None
    decided: bool = False  # it was held under this id, and a person has answered

    @property
    def scope(self) -> str:
        scope = self.document.get("scope") if isinstance(self.document, dict) else None
        return scope if isinstance(scope, str) else "/"

    def row(self, outcome: JsonObject) -> LogRow:
        return LogRow(
            id=self.id,
            scope=self.scope,
            payload_json=dumps(self.document),
            status=outcome["outcome"],
            created_at=self.now,
            kind=self.kind,
            verdict_json=dumps(outcome),
            trace_id=self.origin.trace_id,
            author=self.origin.author,
            undo_of=self.undo_of,
            message_id=self.origin.message_id,
            manifest_index=self.index if self.origin.message_id else None,
            failure_reason=outcome.get("details"),
            error_code=outcome.get("error_code"),
        )


class NotYet(Exception):
    """From a gate that needs slow work done first. Nothing is logged.

    The work runs while other mutations go on. Then the request starts again, with the result in
    `Origin.awaited`.
    """

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self.work = work


class Gate:
    """Has a say in each valid plan, undo and prune included. This one lets all pass."""

    async def judge(self, attempt: Attempt, plan: Plan) -> Verdict | None:
        """`None` lets it go on to staging, where it may still be refused.

        A verdict ends it. Its document is `{"mutation": {"outcome": "held" or "rejected", ...}}`,
        and it is logged under `attempt.id`. No other mutation runs meanwhile, so do not submit one.
        It may raise `NotYet` for a mutation on which it enforces.
        """
        return None

    def record(self, connection: apsw.Connection, attempt: Attempt, plan: Plan) -> None:
        """Add writes to the transaction of the commit. Runs in the journal's thread."""

    def switched(self, attempt: Attempt, plan: Plan) -> None:
        """The colony now routes by `plan.topology`. Must not raise."""

    def record_stop(
        self, connection: apsw.Connection, attempt: Attempt, outcome: JsonObject
    ) -> None:
        """Like `record`, for the transaction that logs a hold or a refusal of any stage."""

    def ended(self, attempt: Attempt, outcome: JsonObject) -> JsonObject:
        """The attempt is over. Returns the outcome as its author is to get it."""
        return outcome


def refusal(stage: str, code: str, message: str) -> Refusal:
    return Refusal(stage, (Violation(code, "", message),))


def committed(attempt: Attempt, plan: Plan) -> JsonObject:
    outcome = {
        "outcome": "committed",
        "id": attempt.id,
        "changes": list(plan.changes),
        "graph_version": plan.topology.version,
        "warnings": [{"code": note.code, "message": note.message} for note in plan.warnings],
        **_deployed(plan),
    }
    if attempt.kind == "undo":
        return outcome | {"undo_of": attempt.undo_of, "not_undone": list(plan.not_undone)}
    if attempt.kind == "prune":
        return outcome | {"trash": f".trash/{attempt.id}"}
    return outcome


def _deployed(plan: Plan) -> JsonObject:
    """Without values and lines, since every reader of events gets a verdict."""
    shown = plan.deploy_json()
    if report := shown.get("deploy"):
        report["changes"] = list(map(named_only, report["changes"]))
    return shown


def unchanged(plan: Plan) -> JsonObject:
    """Of a deploy that found no difference. It is not logged."""
    return {
        "outcome": "unchanged",
        "graph_version": plan.topology.version - 1,
        **plan.deploy_json(),
    }


def rejected(mutation_id: str | None, why: Refusal) -> JsonObject:
    entry = {} if why.entry is None else {"failed_at": why.entry + 1}
    return {"outcome": "rejected", "id": mutation_id, **why.to_json(), **entry}


def of_manifest(outcomes: Sequence[JsonObject], entries: int, *, atomic: bool) -> Verdict:
    """`outcomes` has one for each entry that was tried, or one for all if `atomic`."""
    done = [outcome for outcome in outcomes if outcome["outcome"] == "committed"]
    summary = {"applied": entries if atomic and done else len(done), "ids": [o["id"] for o in done]}
    if len(done) < len(outcomes):
        stopped = outcomes[-1]
        failed_at = stopped.get("failed_at", len(outcomes))
        place = {"failed_at": failed_at, "remaining": entries - failed_at}
        return Verdict.of("manifest", stopped | summary | place)
    merged = {key: [item for o in done for item in o[key]] for key in ("changes", "warnings")}
    version = done[-1]["graph_version"]
    return Verdict.of(
        "manifest", {"outcome": "committed", **summary, **merged, "graph_version": version}
    )


def of_malformed_manifest(why: Refusal) -> Verdict:
    return Verdict.of("manifest", {"outcome": "rejected", "applied": 0, **why.to_json()})


def without_secrets(why: Refusal, document: Json, env: Mapping[str, str]) -> Refusal:
    """A refusal may quote a name or an expression, into which the diff has put an env value."""
    values = {env[name]: name for name, _ in env_tokens(document) if name in env}
    cleaned = (evolve(v, message=concealed(v.message, values)) for v in why.violations)
    return evolve(why, violations=tuple(cleaned))


def concealed(text: str, names: Mapping[str, str]) -> str:
    """`names` maps each value to its variable, whose token takes its place."""
    return redact_as(text, {value: f"${{{name}}}" for value, name in names.items()})
