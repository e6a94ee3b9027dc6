"""A project's source, to the colony and back."""

import traceback

import trio

from colony.model.bundle import MAX_PROJECT_BYTES, Bundle
from colony.model.faults import Faults
from colony.model.json import JsonObject
from colony.mutation.plan import Refusal
from colony.runtime.admin.query_params import Param
from colony.runtime.rewiring.replay import MAX_REPLAY
from colony.surface.api.mutations import origin_of, verdict_reply
from colony.surface.errors import Refused
from colony.surface.exchange import BodyLimit
from colony.surface.routes import OPERATOR, WRITERS, Answer, Call, Routes
from colony.surface.shapes import BOOLEAN, OBJECT, STRING, array, having, maybe, shape

# Base64 adds a third, and the rest is for the names.
PROJECT_LIMIT = BodyLimit(MAX_PROJECT_BYTES * 11 // 8)

routes = Routes()


@routes.post(
    "/colony/deploy",
    WRITERS,
    query=[
        Param(
            "replay",
            "integer",
            "With `plan`: route the last N emissions.",
            0,
            within=(0, MAX_REPLAY),
        )
    ],
    body=shape(
        ["files"], files=OBJECT, commit=maybe(STRING), plan=BOOLEAN, prune=BOOLEAN, proposal=OBJECT
    ),
    reply=shape(mutation=having(outcome=STRING), plan=having(outcome=STRING)),
    other_replies={
        202: "The gate holds it for a person.",
        422: "Rejected: each of the `violations` has its `file` and `line`.",
    },
    limit=PROJECT_LIMIT,
)
async def deploy(call: Call) -> Answer:
    """Converge on a project, in one mutation. `files` maps each path to text or `{"base64"}`."""
    body = await trio.to_thread.run_sync(call.checked)
    bundle = await bundle_of(body)
    deploys, origin, prune = call.colony.deploys, origin_of(call), body.get("prune", False)
    if body.get("plan"):
        replay = call.query["replay"]
        return verdict_reply(await deploys.plan(bundle, origin, prune=prune, replay=replay))
    proposal = body.get("proposal")
    return verdict_reply(await deploys.deploy(bundle, origin, prune=prune, proposal=proposal))


@routes.get(
    "/colony/export", OPERATOR, reply=having(files=OBJECT, deployed=OBJECT, notes=array(STRING))
)
async def export(call: Call) -> Answer:
    """The live graph as a project. `deployed` has the SHA-256 of each file of the last deploy."""
    found = await call.colony.deploys.export()
    if isinstance(found, Refusal):
        raise Refused(409, found.code, found.violations[0].message)
    return await trio.to_thread.run_sync(found.to_json)


async def bundle_of(body: JsonObject) -> Bundle:
    """Empties the body's `files`, which can take four times the memory of the bundle."""
    try:
        return await trio.to_thread.run_sync(Bundle.from_json, body)
    except Faults as error:
        traceback.clear_frames(error.__traceback__)  # They would hold the files until a collection.
        raise Refused(400, "invalid_request", str(error)) from None
    finally:
        body["files"].clear()
