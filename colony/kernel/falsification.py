"""Attacks a plan along every vector and reports what gave way. It touches no state."""

from collections.abc import Mapping

from attrs import frozen

from colony.kernel.rules import SEVERITY_WEIGHT, at_least
from colony.kernel.values import (
    ActionProposal,
    FalsificationFinding,
    FalsificationSeverity,
    GateDecision,
    expect,
)
from colony.kernel.vectors import CHECKS, Plan
from colony.model.json import Json

_PROPOSAL_FIELDS = ("target", "rationale", "rollback_plan", "action_type")
_RECOMMENDATION = ((0.75, GateDecision.REFUSE), (0.4, GateDecision.HOLD), (0, GateDecision.EXECUTE))


@frozen
class FalsificationReport:
    """`severity_score` is the mean weight of the findings, so read `verdict` too."""

    plan_summary: str
    findings: list[FalsificationFinding]
    verdict: str
    required_changes: list[str]
    severity_score: float
    recommendation: GateDecision


def find_faults(plan: Plan) -> list[FalsificationFinding]:
    findings = []
    for check in CHECKS:
        for rule in check.rules:
            if matched := rule.applies(plan):
                evidence = {} if matched is True else {"matched": matched}
                findings.append(
                    FalsificationFinding(
                        rule.claim, check.vector, rule.severity, evidence, check.remediation
                    )
                )
                break
    return findings


def falsify(plan: Mapping[str, Json]) -> FalsificationReport:
    """Run all eleven checks on a plan."""
    expect("plan", plan, Mapping)
    fields = Plan(plan)
    findings = find_faults(fields)
    if at_least(FalsificationSeverity.HIGH, findings):
        verdict = "FAIL"
    else:
        verdict = "CONDITIONAL" if findings else "PASS"
    score = sum(SEVERITY_WEIGHT[finding.severity] for finding in findings) / (len(findings) or 1)
    return FalsificationReport(
        f"{fields.trimmed('action_type') or 'action'} on {fields.trimmed('target') or 'no target'}",
        findings,
        verdict,
        [finding.remediation for finding in findings],
        score,
        next(advice for floor, advice in _RECOMMENDATION if score >= floor),
    )


class FalsificationWorker:
    def analyze(self, proposal: ActionProposal) -> list[FalsificationFinding]:
        """The findings that the gate is given for a proposal."""
        expect("proposal", proposal, ActionProposal)
        return find_faults(Plan({name: getattr(proposal, name) for name in _PROPOSAL_FIELDS}))

    def evaluate_plan(self, plan: Mapping[str, Json]) -> FalsificationReport:
        return falsify(plan)
