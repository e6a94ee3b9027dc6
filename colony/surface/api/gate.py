"""The gate: held mutations, its standing, and the tools of the kernel and the workshop."""

from contextlib import suppress

from colony.model.message import Role
from colony.model.structure import Invalid
from colony.runtime.admin.query_params import Param
from colony.runtime.core.faults import NotFound
from colony.runtime.gate import approvals
from colony.runtime.gate.overview import overview
from colony.runtime.rewiring.verdicts import Origin
from colony.surface.api.mutations import verdict_reply
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, READERS, WRITERS, Answer, Call, Reply, Routes
from colony.surface.shapes import (
    ANY,
    BOOLEAN,
    INTEGER,
    NUMBER,
    OBJECT,
    STRING,
    array,
    having,
    maybe,
    one_of,
    shape,
)

_RULING = having(
    agent=STRING,
    trust=NUMBER,
    role=STRING,
    decision=one_of("execute", "hold", "refuse"),
    score=NUMBER,
    reason=STRING,
    required_evidence=array(STRING),
    findings=array(having(code=STRING, severity=STRING, path=maybe(STRING), message=STRING)),
    enforced=BOOLEAN,
)
_HELD_CALL = having(
    id=STRING,
    kind=one_of("call"),
    path=STRING,
    tool=ANY,
    arguments=ANY,
    channel=ANY,
    user_id=ANY,
    trace_id=STRING,
    created_at=INTEGER,
)
_OUTCOME = having(outcome=STRING, id=STRING)
_HELD = having(
    id=STRING,
    kind=one_of("mutation"),
    agent=STRING,
    created_at=INTEGER,
    scope=STRING,
    rationale=STRING,
    expected_outcome=STRING,
    evidence=ANY,
    gate=_RULING,
    plan=OBJECT,
    rehearsal=maybe(OBJECT),
    mutation=OBJECT,
)
_WATCH = having(
    id=STRING,
    agent=STRING,
    status=one_of("running", "success", "failure", "inconclusive"),
    reason=maybe(STRING),
    started_at=NUMBER,
    ends_at=NUMBER,
    paths=array(STRING),
    before=maybe(OBJECT),
    during=maybe(OBJECT),
    scores=OBJECT,
    undo=maybe(STRING),
    undone_by=maybe(STRING),
    approved_by=maybe(STRING),
    gate=_RULING,
)
_GATE = having(
    mode=one_of("off", "observe", "enforce"),
    held=INTEGER,
    agents=array(having(id=STRING, trust=NUMBER, role=STRING, successes=INTEGER, failures=INTEGER)),
    budget=maybe(having(llm_calls=INTEGER, cost=NUMBER, exceeded=maybe(STRING))),
    watches=array(_WATCH),
)

routes = Routes()


@routes.get(
    "/colony/gate",
    READERS,
    query=[Param("verify", "boolean", "Also check every event of the signed ledger.", False)],
    reply=having(gate=_GATE),
)
async def show_gate(call: Call) -> Answer:
    """Show the mode, each agent's trust, the use of the budget, and the latest watches."""
    return {
        "gate": await overview(
            call.colony.services, call.colony.ledger_sync, verify=call.query["verify"]
        )
    }


@routes.get(
    "/colony/approvals", READERS, reply=having(approvals=array({"anyOf": [_HELD, _HELD_CALL]}))
)
async def list_approvals(call: Call) -> Answer:
    """List the mutations and the calls that wait for a person, oldest first."""
    mutations = await call.colony.journal.read(approvals.listed)
    held = [entry | {"kind": "mutation"} for entry in mutations]
    held += await call.colony.held_calls.listed()
    return {"approvals": sorted(held, key=lambda entry: entry["id"])}


@routes.post(
    "/colony/approvals/<id>",
    OPERATOR,
    body=shape(
        ["decision"], decision=one_of("approve", "reject"), reason=STRING | {"maxLength": 2000}
    ),
    reply=shape(mutation=_OUTCOME, call=_OUTCOME),
    other_replies={
        409: "The other decision has been made.",
        422: "Approved, but it no longer fits the graph: the verdict says why.",
    },
)
async def decide_approval(call: Call) -> Answer:
    """Apply a held mutation or start a held call, or reject it. A repeat changes nothing."""
    body, person = call.checked(), call.caller.name or "an operator"
    decision = (call.path["id"], body["decision"], person, body.get("reason", ""))
    with suppress(NotFound):
        decided = await call.colony.held_calls.decide(*decision)
        call.record(f"call_{decided['outcome']}", id=decided["id"])
        return {"call": decided}
    verdict = await call.colony.held_mutations.decide(*decision)
    as_asked = verdict.document["mutation"].get("error_code") == "gate_rejected"
    return verdict.document if as_asked else verdict_reply(verdict)


@routes.post("/colony/workshop/<tool>", WRITERS, body=OBJECT, reply=OBJECT)
async def call_workshop_tool(call: Call) -> Answer:
    """Call one of the workshop's tools. What it proposes is held, whoever calls."""
    role, name = call.caller
    origin = Origin(role=Role.AGENT, agent=name if role is Role.AGENT else "@workshop")
    arguments = call.checked() if call.content else {}
    try:
        return await call.colony.workshop.use(call.path["tool"], arguments, origin)
    except Invalid as error:
        raise Refused(400, "invalid_request", str(error)) from None


@routes.post("/colony/kernel/<tool>", READERS, body=OBJECT, reply=ANY)
async def call_kernel_tool(call: Call) -> Answer:
    """Call one of the kernel's eight tools. What is reported here never moves the gate's trust."""
    arguments = call.checked() if call.content else {}
    return Reply(
        200, await call.colony.ledger_sync.consult(call.path["tool"], arguments, *call.caller)
    )
