"""The gate at a glance: its settings, the agents, the budget and the watches."""

from __future__ import annotations

from typing import TYPE_CHECKING

import apsw
from attrs import asdict
from trio.to_thread import run_sync

from colony.model.json import JsonObject
from colony.model.settings import BudgetSettings
from colony.runtime.core.services import Services
from colony.runtime.gate import cases
from colony.runtime.gate.cases import Case, Watch
from colony.runtime.gate.ledger_sync import LedgerSync
from colony.storage import gate_cases, history

if TYPE_CHECKING:
    from colony.runtime.gate.trust_store import TrustStore

ENDED_WATCHES = 50


async def overview(
    services: Services, ledger_sync: LedgerSync, *, verify: bool = False
) -> JsonObject:
    """`verify` checks every event of the ledger, which takes as long as the ledger is."""
    cap = services.settings.budget
    # Cases first, so that the trust shown includes every outcome shown.
    shown = asdict(services.settings.gate) | await services.journal.read(_cases)
    await ledger_sync.sign()
    if not (cap or verify or await run_sync(ledger_sync.path.exists)):
        return shown | {"agents": [], "budget": None}
    store = await ledger_sync.current()
    if verify:
        shown["ledger"] = await run_sync(store.kernel.attestation_status)
    budget = await run_sync(_budget, store, cap) if cap else None
    return shown | {"agents": _agents(store), "budget": budget}


def _cases(connection: apsw.Connection) -> JsonObject:
    watches = [
        _watch(case, case.watch) | {"undone_by": history.undone_by(connection, case.id)}
        for case in cases.watched(connection, ENDED_WATCHES)
        if case.watch
    ]
    return {"held": gate_cases.count_held(connection), "watches": watches}


def _watch(case: Case, watch: Watch) -> JsonObject:
    seen = watch.evidence
    return {
        "id": case.id,
        "agent": case.agent,
        "status": case.status,
        "reason": case.reason,
        "started_at": watch.started_at,
        "ends_at": watch.ends_at,
        "paths": list(watch.paths),
        "before": seen and asdict(seen.before),
        "during": seen and asdict(seen.during) | {"crashes": seen.crashes, "crossed": seen.crossed},
        "scores": {
            name: {"before": asdict(before), "during": asdict(during)}
            for name, (before, during) in (seen.scores if seen else {}).items()
        },
        "undo": case.undo,
        "approved_by": case.decided_by,
        "gate": case.gate_json(),
    }


def _agents(store: TrustStore) -> list[JsonObject]:
    return [
        {
            "id": name,
            "trust": round(standing.profile.trust_score, 4),
            "role": standing.profile.role.value,
            "successes": standing.profile.accepted_proposals,
            "failures": standing.failures,
        }
        for name, standing in sorted(store.agents.items())
    ]


def _budget(store: TrustStore, cap: BudgetSettings) -> JsonObject:
    with store.kernel.db.transaction():
        usage, exceeded = store.kernel.state.resources.usage(), store.kernel.cap_reached()
    used = {"llm_calls": usage["llm_calls"], "cost": round(usage["money"], 12)}
    return asdict(cap) | used | {"period_start": usage["period_start"], "exceeded": exceeded}
