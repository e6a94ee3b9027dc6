"""Rewiring: preview, commit, undo and prune, and what has been done."""

from functools import partial

from colony.model.message import Role
from colony.mutation.edits import named_only
from colony.runtime.admin.query_params import LIMIT, NEWEST, SINCE, Param
from colony.runtime.rewiring.replay import MAX_REPLAY
from colony.runtime.rewiring.verdicts import Origin, Verdict
from colony.storage import history
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, READERS, WRITERS, Answer, Call, Reply, Routes
from colony.surface.shapes import BOOLEAN, INTEGER, OBJECT, STRING, array, having, maybe, shape

_OPERATIONS = (
    "add_nodes", "remove_nodes", "move_nodes", "replace_nodes", "add_edges", "remove_edges",
    "add_templates", "swap_nodes", "seed_rows",
)  # fmt: skip
_MUTATION = shape(
    scope=STRING,
    diff=shape(**dict.fromkeys(_OPERATIONS, array(OBJECT))),
    ctx=OBJECT,
    proposal=OBJECT,
    if_graph_version=INTEGER,
)
_BODY = {"anyOf": [_MUTATION, shape(["manifest"], manifest=array(_MUTATION), atomic=BOOLEAN)]}
_OUTCOME = shape(["outcome"], outcome=STRING, id=maybe(STRING), graph_version=INTEGER)
_VERDICT = shape(mutation=_OUTCOME, manifest=_OUTCOME)
_STATUS = {"committed": 200, "valid": 200, "unchanged": 200, "held": 202, "rejected": 422}
_REJECTED = {422: "Rejected: the verdict has `error_code`, `details` and `violations`."}
_HELD = {202: "The gate holds it for a person."}

routes = Routes()


@routes.post(
    "/colony/mutations", WRITERS, body=_BODY, reply=_VERDICT, other_replies=_REJECTED | _HELD
)
async def submit_mutation(call: Call) -> Answer:
    """Apply a mutation or a manifest, and answer with the verdict."""
    return verdict_reply(await call.colony.rewirer.submit(call.json(), origin_of(call)))


@routes.post(
    "/colony/plan",
    WRITERS,
    query=[
        Param(
            "replay",
            "integer",
            "Route the last N emissions by the plan.",
            0,
            within=(0, MAX_REPLAY),
        )
    ],
    body=_BODY,
    reply=having(plan=_OUTCOME),
    other_replies=_REJECTED,
)
async def plan_mutation(call: Call) -> Answer:
    """Say what a mutation would do. Nothing is written."""
    rewirer = call.colony.rewirer
    return verdict_reply(await rewirer.preview(call.json(), call.query["replay"], origin_of(call)))


@routes.post(
    "/colony/mutations/<id>/undo",
    OPERATOR,
    query=[
        Param("plan", "boolean", "Only say what the undo would do.", False),
        Param("if_graph_version", "integer", "Undo only if the graph has this version."),
    ],
    reply=shape(mutation=_OUTCOME, plan=_OUTCOME),
    other_replies=_REJECTED,
)
async def undo_mutation(call: Call) -> Answer:
    """Reverse a mutation on today's graph. No data is deleted."""
    rewirer, id_, version = call.colony.rewirer, call.path["id"], call.query["if_graph_version"]
    if call.query["plan"]:
        return verdict_reply(await rewirer.preview_undo(id_))
    return verdict_reply(await rewirer.undo(id_, origin_of(call), if_graph_version=version))


@routes.post(
    "/colony/prune", OPERATOR, body=having(path=STRING), reply=_VERDICT, other_replies=_REJECTED
)
async def prune(call: Call) -> Answer:
    """Move an inactive, unwired node or subtree to `.trash/`, and forget it."""
    return verdict_reply(await call.colony.rewirer.prune(call.checked()["path"], origin_of(call)))


@routes.get(
    "/colony/mutations",
    READERS,
    query=[SINCE, LIMIT, NEWEST],
    reply=having(
        mutations=array(
            having(id=STRING, scope=STRING, payload_json=STRING, status=STRING, created_at=INTEGER)
        )
    ),
)
async def list_mutations(call: Call) -> Answer:
    """List mutations, oldest first."""
    return await call.colony.rewirer.history(**call.query)


@routes.get(
    "/colony/mutations/<id>", READERS, reply=having(mutation=having(id=STRING, plan=maybe(OBJECT)))
)
async def show_mutation(call: Call) -> Answer:
    """One mutation, with its committed plan. Only an operator sees into files and deploys."""
    found = await call.colony.queries.read(partial(history.entry, mutation_id=call.path["id"]))
    if found is None:
        raise Refused(404, "not_found", "no mutation has this id")
    if (plan := found["plan"]) and call.caller.role is not Role.OPERATOR:
        plan["edits"] = [named_only(e) if e["kind"] == "file" else e for e in plan["edits"]]
        if deploy := plan.get("deploy"):
            deploy["changes"] = list(map(named_only, deploy["changes"]))
    return {"mutation": found}


@routes.get("/colony/drift", READERS, reply=having(drift=array(OBJECT)))
async def drift(call: Call) -> Answer:
    """List, for each instance of a template, the params that differ from it."""
    return await call.colony.rewirer.drift()


@routes.post(
    "/colony/templates/rescan",
    OPERATOR,
    reply=having(rescan=having(status=STRING)),
    other_replies={422: "The library is broken, and the last scan stays in use."},
)
async def rescan_templates(call: Call) -> Answer:
    """Read the template library again."""
    return verdict_reply(await call.colony.rewirer.rescan())


def origin_of(call: Call) -> Origin:
    role, name = call.caller
    return Origin(role=role, agent=name if role is Role.AGENT else None)


def verdict_reply(verdict: Verdict) -> Reply:
    return Reply(_STATUS[verdict.outcome], verdict.document)
