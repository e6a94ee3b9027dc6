"""Consequence memory: what came of each action, and the trust that follows from it."""

import time

from attrs import evolve

from colony.kernel.database import MEMORY, Database, StrPath, encode, opened
from colony.kernel.rules import TRUST
from colony.kernel.values import (
    AgentRole,
    AgentTrustProfile,
    Clock,
    ConsequenceRecord,
    clamp,
    expect,
    to_json,
)
from colony.model.json import JsonObject

HISTORY_LENGTH = 200
RECENT_OUTCOMES = 10

_SCHEMA = """
CREATE TABLE IF NOT EXISTS kernel_profiles (
    agent_id TEXT PRIMARY KEY, role TEXT NOT NULL, trust_score REAL NOT NULL,
    total_proposals INTEGER NOT NULL, accepted_proposals INTEGER NOT NULL,
    last_updated REAL NOT NULL);
CREATE TABLE IF NOT EXISTS kernel_consequences (
    id INTEGER PRIMARY KEY, consequence_id TEXT NOT NULL, agent_id TEXT NOT NULL,
    action_type TEXT NOT NULL, target TEXT NOT NULL, tests_passed INTEGER NOT NULL,
    trust_delta REAL NOT NULL, recorded_at REAL NOT NULL, clean INTEGER NOT NULL,
    record TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS kernel_consequences_agent ON kernel_consequences (agent_id, id, clean);
"""
_SUMMARY = (
    "consequence_id",
    "agent_id",
    "action_type",
    "target",
    "tests_passed",
    "trust_delta",
    "recorded_at",
)
_LATEST = "FROM kernel_consequences WHERE agent_id = ? ORDER BY id DESC LIMIT ?"


class ConsequenceMemory:
    def __init__(self, db_path: StrPath | Database = MEMORY, *, clock: Clock = time.time) -> None:
        self._db = opened(db_path)
        self._clock = clock
        self._db.run(_SCHEMA)

    def standing(self, agent_id: str) -> AgentTrustProfile:
        """The profile without its history. Reading an unknown agent stores nothing."""
        rows = self._db.run("SELECT * FROM kernel_profiles WHERE agent_id = ?", agent_id)
        if not rows:
            return AgentTrustProfile(agent_id, last_updated=self._clock())
        _, role, trust, total, accepted, updated = rows[0]
        return AgentTrustProfile(agent_id, role, trust, total, accepted, [], updated)

    def get_profile(self, agent_id: str) -> AgentTrustProfile:
        rows = self._db.run(f"SELECT consequence_id {_LATEST}", agent_id, HISTORY_LENGTH)
        return evolve(self.standing(agent_id), consequence_history=[row[0] for row in rows[::-1]])

    def recent_failures(self, agent_id: str) -> int:
        rows = self._db.run(f"SELECT clean {_LATEST}", agent_id, RECENT_OUTCOMES)
        return sum(not clean for (clean,) in rows)

    def count_proposal(self, agent_id: str) -> AgentTrustProfile:
        """The stored role stays as it is: only an outcome changes it."""
        before = self.standing(agent_id)
        return self._save(evolve(before, total_proposals=before.total_proposals + 1))

    def record(self, record: ConsequenceRecord) -> ConsequenceRecord:
        """Store an outcome and move its agent's trust. A `trust_delta` of 0 is computed first."""
        expect("record", record, ConsequenceRecord)
        delta = TRUST.delta(record.tests_passed, record.repair_needed, record.human_feedback)
        record = evolve(record, trust_delta=record.trust_delta or delta)
        with self._db.transaction():
            self._store(record)
        return record

    def _store(self, record: ConsequenceRecord) -> None:
        proposal = record.proposal
        self._db.run(
            "INSERT INTO kernel_consequences VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            record.consequence_id,
            proposal.agent_id,
            proposal.action_type,
            proposal.target,
            record.tests_passed,
            record.trust_delta,
            record.recorded_at,
            record.clean,
            encode(to_json(record)),
        )
        before = self.standing(proposal.agent_id)
        trust = clamp(before.trust_score + record.trust_delta)
        total = before.total_proposals + 1
        accepted = before.accepted_proposals + record.clean
        self._save(
            AgentTrustProfile(proposal.agent_id, TRUST.role(trust, total), trust, total, accepted)
        )

    def recent_consequences(self, limit: int = RECENT_OUTCOMES) -> list[JsonObject]:
        """Summaries of the latest outcomes, newest first."""
        sql = f"SELECT {', '.join(_SUMMARY)} FROM kernel_consequences ORDER BY id DESC LIMIT ?"
        rows = [dict(zip(_SUMMARY, row, strict=True)) for row in self._db.run(sql, limit)]
        return [row | {"tests_passed": bool(row["tests_passed"])} for row in rows]

    def agents(self) -> list[str]:
        return [agent_id for (agent_id,) in self._db.run("SELECT agent_id FROM kernel_profiles")]

    def failures(self, agent_id: str) -> int:
        sql = "SELECT count(*) FROM kernel_consequences WHERE agent_id = ? AND NOT clean"
        return int(self._db.run(sql, agent_id)[0][0])

    def role_distribution(self) -> dict[str, int]:
        return dict(self._db.run("SELECT role, count(*) FROM kernel_profiles GROUP BY role"))

    def _save(self, profile: AgentTrustProfile) -> AgentTrustProfile:
        self._db.run(
            "INSERT OR REPLACE INTO kernel_profiles VALUES (?, ?, ?, ?, ?, ?)",
            profile.agent_id,
            profile.role,
            profile.trust_score,
            profile.total_proposals,
            profile.accepted_proposals,
            self._clock(),
        )
        return profile


class RoleAdapter:
    def infer_role(self, profile: AgentTrustProfile) -> AgentRole:
        """The role that the profile's trust and count of proposals have earned."""
        expect("profile", profile, AgentTrustProfile)
        return TRUST.role(profile.trust_score, profile.total_proposals)
