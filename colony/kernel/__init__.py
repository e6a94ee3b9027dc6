"""A gate for the actions that agents propose: execute, hold or refuse.

It works alone, as a synchronous library. Only the names in `__all__` are public.
"""

from colony.kernel.actuation import ActuationGate
from colony.kernel.budget import ResourceBudget, ResourceLedger
from colony.kernel.events import LedgerError
from colony.kernel.falsification import FalsificationWorker, falsify
from colony.kernel.field import PheromoneConfig, PheromoneStore
from colony.kernel.kernel import ColonyKernel, ColonyKernelConfig
from colony.kernel.ledger import AttestationLedger
from colony.kernel.memory import ConsequenceMemory, RoleAdapter
from colony.kernel.pruning import PruningDaemon
from colony.kernel.signing import Ed25519Signer, HmacSigner
from colony.kernel.tools import Tools
from colony.kernel.values import (
    ActionProposal,
    AgentRole,
    AgentTrustProfile,
    ColonySignal,
    ConsequenceRecord,
    DecayRate,
    FalsificationFinding,
    FalsificationSeverity,
    GateDecision,
    GateResult,
    PruningCandidate,
    ResourceCost,
    SignalSource,
    SignalType,
)

__all__ = [
    "ActionProposal",
    "ActuationGate",
    "AgentRole",
    "AgentTrustProfile",
    "AttestationLedger",
    "ColonyKernel",
    "ColonyKernelConfig",
    "ColonySignal",
    "ConsequenceMemory",
    "ConsequenceRecord",
    "DecayRate",
    "Ed25519Signer",
    "FalsificationFinding",
    "FalsificationSeverity",
    "FalsificationWorker",
    "GateDecision",
    "GateResult",
    "HmacSigner",
    "LedgerError",
    "PheromoneConfig",
    "PheromoneStore",
    "PruningCandidate",
    "PruningDaemon",
    "ResourceBudget",
    "ResourceCost",
    "ResourceLedger",
    "RoleAdapter",
    "SignalSource",
    "SignalType",
    "Tools",
    "falsify",
]
