"""The routes that the console needs beyond the rest of the API."""

from functools import partial

import trio

from colony.runtime.core.feed import Event
from colony.storage import positions
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, READERS, Answer, Call, Routes
from colony.surface.shapes import BOOLEAN, INTEGER, NUMBER, OBJECT, STRING, array, having, maybe

FARTHEST = 1_000_000
MAX_CHANGES = 10_000

_COORDINATE = NUMBER | {"minimum": -FARTHEST, "maximum": FARTHEST}
_PLACE = having(x=_COORDINATE, y=_COORDINATE)
_POSITIONS = having(positions=OBJECT | {"additionalProperties": _PLACE})
_CHANGES = OBJECT | {"maxProperties": MAX_CHANGES, "additionalProperties": maybe(_PLACE)}

routes = Routes()


@routes.get(
    "/colony/whoami",
    READERS,
    reply=having(
        role=STRING, name=maybe(STRING), tokens=BOOLEAN, routes=array(STRING), needs=OBJECT
    ),
)
async def whoami(call: Call) -> Answer:
    """The caller's role and name, whether the colony asks for tokens, and the routes open to it.

    `needs` has the least role that each other route takes.
    """
    role, name = call.caller
    roles = {f"{one.method} {one.rule}": one.roles for one in call.service.routes if one.roles}
    return {
        "role": role,
        "name": name,
        "tokens": call.service.access.has_tokens,
        "routes": [route for route, admitted in roles.items() if role in admitted],
        "needs": {route: admitted[-1] for route, admitted in roles.items() if role not in admitted},
    }


@routes.get("/colony/positions", READERS, reply=_POSITIONS)
async def list_positions(call: Call) -> Answer:
    """Where cells and hives have been dragged to, by id, each within its hive."""
    return {"positions": await call.colony.queries.read(positions.load)}


@routes.post("/colony/positions", OPERATOR, body=having(positions=_CHANGES), reply=_POSITIONS)
async def set_positions(call: Call) -> Answer:
    """Set the positions given, and list all. Null hands a node back to the automatic layout."""
    colony, changes = call.colony, call.checked()["positions"]
    known = {node.id for node in colony.topology.nodes.values()}
    if any(place and node_id not in known for node_id, place in changes.items()):
        raise Refused(404, "not_found", "positions: a key is not the id of a cell or hive")
    with trio.CancelScope(shield=True):
        await colony.journal.write(partial(positions.store, changes=changes))
    colony.events.publish(Event("positions", {}))
    return await list_positions(call)


@routes.get(
    "/colony/dead_letters/<id>",
    READERS,
    reply=having(dead_letter=having(id=INTEGER, stuck_at=STRING, message=OBJECT)),
)
async def dead_message(call: Call) -> Answer:
    """The message of one dead letter, and the node from which a redrive would send it on."""
    text = call.path["id"]
    ids = [int(text)] if text.isdecimal() and len(text) < 19 else []
    for id_, letter in (await call.colony.dead_letters.find(ids)).items():
        message = letter.message.to_json()
        if blob_id := letter.message.body.blob_id:
            message |= await call.colony.queries.blob(blob_id)
        return {"dead_letter": {"id": id_, "stuck_at": letter.stuck_at, "message": message}}
    raise Refused(404, "not_found", "there is no such dead letter")
