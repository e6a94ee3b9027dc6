"""An operator's hand on the traffic: pauses and dead letters."""

from functools import partial

import trio

from colony.model.address import ROOT
from colony.runtime.admin import queries
from colony.runtime.admin.query_params import INT64
from colony.runtime.core.feed import Event
from colony.storage import reading
from colony.surface.api.messages import MAX_WAIT
from colony.surface.errors import Refused
from colony.surface.routes import OPERATOR, Answer, Call, Routes
from colony.surface.shapes import (
    BOOLEAN,
    DEAD_LETTER,
    INTEGER,
    NUMBER,
    STRING,
    UUID,
    array,
    having,
    one_of,
    shape,
)

MAX_REDRIVEN = 1000

_IDS = array(INTEGER | {"minimum": 0, "maximum": INT64[1]}) | {"maxItems": MAX_REDRIVEN}
_WAIT = NUMBER | {"minimum": 0, "maximum": MAX_WAIT}
_OF_INPUTS = ("no_failure", "input_not_kept", "already_run", "cell_gone")
_SKIPPED = having(id=INTEGER, reason=one_of("not_found", "redacted", "body_not_kept", *_OF_INPUTS))
_PAUSED = having(path=STRING, paused=BOOLEAN, paused_by=array(STRING))

routes = Routes()


@routes.post(
    "/colony/dead_letters/redrive",
    OPERATOR,
    body=shape(["ids"], ids=_IDS, input=BOOLEAN, wait=_WAIT),
    reply=shape(
        ("redriven", "trace_ids", "skipped"),
        redriven=INTEGER,
        trace_ids=array(UUID),
        skipped=array(_SKIPPED),
        status=one_of("settled", "timeout"),
        dead_letters=array(DEAD_LETTER),
    ),
)
async def redrive_dead_letters(call: Call) -> Answer:
    """Send dead letters on, once, from where they died, by today's graph and with a fresh ttl.

    With `input`, the cell whose error a letter holds gets the message that it failed on again.
    With `wait`, the reply comes when their traces have settled, and lists their new `dead_letters`.
    """
    colony, asked = call.colony, call.checked()
    last = await colony.queries.read(reading.last_dead_letter) if "wait" in asked else None
    ids, from_input = list(map(int, asked["ids"])), asked.get("input", False)
    outcome = await colony.dead_letters.redrive(ids, from_input=from_input)
    call.record("dead_letters_redriven", count=outcome["redriven"])
    if last is None:
        return outcome
    status, trace_ids = "timeout", outcome["trace_ids"]
    with call.service.waiting(asked["wait"]):
        for trace_id in trace_ids:
            await colony.traces.settled(trace_id)
        status = "settled"
    died = await colony.queries.read(partial(reading.dead_since, after=last, trace_ids=trace_ids))
    return outcome | {"status": status, "dead_letters": died}


@routes.add(
    "DELETE",
    "/colony/dead_letters",
    OPERATOR,
    query=queries.LETTER_FILTERS,
    reply=having(dead_letters=array(DEAD_LETTER)),
)
async def remove_dead_letters(call: Call) -> Answer:
    """Remove the dead letters that match, or without a filter all, and list them."""
    letters = await call.colony.dead_letters.remove(call.query)
    call.record("dead_letters_removed", count=len(letters))
    return {"dead_letters": letters}


@routes.post("/colony/pause", OPERATOR, body=having(path=STRING), reply=_PAUSED)
async def pause(call: Call) -> Answer:
    """Make the mail of a cell, or of all cells in a hive, wait. This outlasts a restart."""
    return await _set_paused(call, paused=True)


@routes.post("/colony/resume", OPERATOR, body=having(path=STRING), reply=_PAUSED)
async def resume(call: Call) -> Answer:
    """Lift the pause of a cell or hive. It stays `paused` while a hive above it is."""
    return await _set_paused(call, paused=False)


async def _set_paused(call: Call, *, paused: bool) -> Answer:
    colony, path = call.colony, ROOT.resolve(call.checked()["path"])
    if (node := colony.topology.nodes.get(path)) is None:
        raise Refused(404, "not_found", f"there is no cell or hive at {path}")
    with trio.CancelScope(shield=True):
        await colony.supervisors.set_paused(node, paused)
    state = "paused" if paused else "resumed"
    colony.events.publish(Event("cell", {"state": state}, path))
    call.record(state, path=path)
    holding = [address for address in colony.supervisors.paused if address.contains(path)]
    return {"path": path, "paused": bool(holding), "paused_by": holding}
