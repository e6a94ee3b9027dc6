"""Who proposes a mutation, and what they say for it. No agent chooses its own name."""

from attrs import evolve

from colony.model.faults import Reader
from colony.model.json import Json, JsonObject, dumps
from colony.model.message import Role
from colony.model.violation import Violation
from colony.mutation.plan import Refusal
from colony.runtime.rewiring.verdicts import Origin, Proposal

MAX_PROPOSAL = 65_536
MAX_NAME = 256
UNKNOWN = "@unknown"


def bodies(document: Json) -> list[JsonObject]:
    """The document itself, then the entries of its manifest."""
    entries = document.get("manifest") if isinstance(document, dict) else None
    found = (document, *(entries if isinstance(entries, list) else ()))
    return [body for body in found if isinstance(body, dict)]


def proposer(origin: Origin, document: Json) -> Origin | Refusal:
    """The origin with the document's first `proposal`. Only an operator's may name the agent."""
    if origin.author is None and origin.role is not Role.OPERATOR:
        origin = evolve(origin, agent=UNKNOWN)
    body = next((body for body in bodies(document) if body.get("proposal") is not None), None)
    if body is None:
        return origin
    faults: list[Violation] = []
    place = "" if body is document else f"/manifest/{document['manifest'].index(body)}"
    said = Reader(body, place, faults).child("proposal")
    proposal = Proposal(
        said.get("rationale", str, ""),
        said.get("expected_outcome", str, ""),
        said.raw.get("evidence"),
    )
    if len(dumps(said.raw)) > MAX_PROPOSAL:
        said.fault(None, f"may have at most {MAX_PROPOSAL} characters")
    if origin.author is None and (name := said.raw.get("agent_id")) is not None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
            said.fault("agent_id", f"expected a name of 1 to {MAX_NAME} characters")
        origin = evolve(origin, agent=name)
    return Refusal("proposal", tuple(faults)) if faults else evolve(origin, proposal=proposal)
