"""Trying a change on recorded traffic, and the scores of live traffic."""

from functools import partial

import trio

from colony.model.message import Role
from colony.mutation.plan import Refusal
from colony.runtime.admin.query_params import BadQuery, Param
from colony.runtime.core.faults import Forbidden
from colony.runtime.rehearsing.job import CALLS_PER_TURN
from colony.runtime.rehearsing.rehearsals import DEFAULT_TURNS, MAX_TURNS, Rehearsal
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.deploys import located
from colony.runtime.rewiring.proposals import proposer
from colony.runtime.rewiring.verdicts import Verdict
from colony.storage import scores
from colony.surface.api.deploys import PROJECT_LIMIT, bundle_of
from colony.surface.api.mutations import origin_of, verdict_reply
from colony.surface.routes import READERS, WRITERS, Answer, Call, Reply, Routes
from colony.surface.shapes import BOOLEAN, INTEGER, OBJECT, STRING, array, having, maybe, shape

MAX_AGENT_TURNS = 1000
MAX_POINTS = 2000
_DAY = 86_400
_CATCH_UP_SECONDS = 10

_WAIT = Param("wait", "integer", "Wait this many seconds for it to end.", 0, within=(0, 600))
_ONE = having(rehearsal=having(id=STRING, state=STRING, progress=OBJECT, report=maybe(OBJECT)))
_SUMS = having(graph_version=INTEGER, turns=INTEGER, errors=INTEGER, checks=OBJECT)

routes = Routes()


@routes.post(
    "/colony/rehearsals",
    WRITERS,
    query=[
        Param("last", "integer", "How many turns to play.", DEFAULT_TURNS, within=(1, MAX_TURNS)),
        Param(
            "max_model_calls",
            "integer",
            f"The cap on real model calls. {CALLS_PER_TURN} for each turn.",
            within=(0, 10**7),
        ),
        _WAIT,
    ],
    body=shape(diff=OBJECT, manifest=array(OBJECT), files=OBJECT, prune=BOOLEAN),
    reply=_ONE,
    other_replies={
        202: "It is still running.",
        409: "Too many rehearsals are running.",
        422: "The change itself would be rejected, as the verdict says.",
    },
    limit=PROJECT_LIMIT,
)
async def start_rehearsal(call: Call) -> Answer:
    """Play recorded turns through a changed copy. The body is that of a mutation or a deploy."""
    body, rehearsals = await trio.to_thread.run_sync(call.json), call.colony.rehearsals
    # An operator who names an agent gets a rehearsal in which that agent's code does not run.
    if isinstance(origin := proposer(origin_of(call), body), Refusal):
        return verdict_reply(Verdict.of("mutation", verdicts.rejected(None, origin)))
    asked, cap = (call.query["last"], origin), call.query["max_model_calls"]
    if call.caller.role is not Role.OPERATOR and call.query["last"] > MAX_AGENT_TURNS:
        raise BadQuery(f"last: an agent may ask for {MAX_AGENT_TURNS} turns at most")
    bundle = None
    if isinstance(body, dict) and "files" in body:
        bundle = await bundle_of(call.check(body))
        prune = body.get("prune", False)
        started = await rehearsals.start_deploy(bundle, *asked, max_model_calls=cap, prune=prune)
    else:
        started = await rehearsals.start(body, *asked, max_model_calls=cap)
    if isinstance(started, Refusal):
        verdict = Verdict.of("mutation", verdicts.rejected(None, started))
        return verdict_reply(await located(verdict, bundle.files) if bundle else verdict)
    await _wait(call, started)
    return Reply(202 if started.state == "running" else 200, {"rehearsal": started.to_json()})


@routes.get("/colony/rehearsals", READERS, reply=having(rehearsals=array(having(id=STRING))))
async def list_rehearsals(call: Call) -> Answer:
    """List the rehearsals since the colony started, newest first, without their reports."""
    return {"rehearsals": [one.to_json(whole=False) for one in call.colony.rehearsals.recent()]}


@routes.get("/colony/rehearsals/<id>", READERS, query=[_WAIT], reply=_ONE)
async def read_rehearsal(call: Call) -> Answer:
    """A rehearsal's progress, and once it is done its report."""
    rehearsal = call.colony.rehearsals.get(call.path["id"])
    await _wait(call, rehearsal)
    return {"rehearsal": rehearsal.to_json()}


@routes.post("/colony/rehearsals/<id>/cancel", WRITERS, reply=_ONE)
async def cancel_rehearsal(call: Call) -> Answer:
    """End a rehearsal, and remove its copy. One that has ended stays as it is."""
    rehearsal, (role, name) = call.colony.rehearsals.get(call.path["id"]), call.caller
    if role is not Role.OPERATOR and rehearsal.author != name:
        raise Forbidden("an agent can cancel only its own rehearsals")
    rehearsal.cancel()
    await rehearsal.wait()
    return {"rehearsal": rehearsal.to_json()}


@routes.get(
    "/colony/scores",
    READERS,
    query=[
        Param("since", "integer", "From this Unix second on. A day before `until`."),
        Param("until", "integer", "Up to this Unix second, exclusive. Now."),
        Param("step", "integer", "Seconds for each point. A 96th of the span.", within=(1, 2**31)),
    ],
    reply=having(
        checks=array(STRING),
        fault=maybe(STRING),
        step=INTEGER,
        versions=array(_SUMS),
        points=array(_SUMS),
    ),
)
async def read_scores(call: Call) -> Answer:
    """Scores, errors, cost and time of live turns, by graph version and over time."""
    colony, (since, until, step) = call.colony, map(call.query.get, ("since", "until", "step"))
    until = int(colony.services.clock.now()) + 1 if until is None else until
    since = until - _DAY if since is None else since
    if until <= since:
        raise BadQuery("until: must be later than since")
    step = step or max((until - since) // 96, 1)
    if (until - since) // step > MAX_POINTS:
        raise BadQuery(f"step: gives more than {MAX_POINTS} points; make it longer")
    read = colony.queries.read
    with call.service.waiting(_CATCH_UP_SECONDS):
        await colony.scorer.catch_up()
    return {
        "checks": list(colony.scorer.checks.names),
        "fault": colony.scorer.fault,
        "since": since,
        "until": until,
        "step": step,
        "versions": await read(partial(scores.by_version, since=since, until=until)),
        "points": await read(partial(scores.over_time, since=since, until=until, step=step)),
    }


async def _wait(call: Call, rehearsal: Rehearsal) -> None:
    with call.service.waiting(call.query["wait"]):
        await rehearsal.wait()
