"""Reading the graph and the log, and asking the router what it would do."""

import trio

from colony.cel import CelError, CelSyntaxError, compile_expression
from colony.model.address import ROOT
from colony.model.json import MAX_DEPTH, JsonObject, is_storable
from colony.model.message import NO_BODY
from colony.runtime.admin import queries
from colony.runtime.admin.query_params import INT64
from colony.surface.api import explaining
from colony.surface.errors import Refused
from colony.surface.routes import READERS, Answer, Call, Routes
from colony.surface.shapes import (
    ANY,
    BOOLEAN,
    DEAD_LETTER,
    EDGE,
    INTEGER,
    OBJECT,
    ROW,
    STRING,
    USAGE,
    array,
    having,
    maybe,
    shape,
)

_CELL = having(
    path=STRING,
    cell_id=STRING,
    cell_type=STRING,
    lifecycle_status=STRING,
    active=BOOLEAN,
    failed=BOOLEAN,
    failing=BOOLEAN | {"description": "Its latest message ended in an error, or it is in trouble."},
    paused=BOOLEAN,
    queued=INTEGER,
)
_HIVE = having(path=STRING, id=STRING, active=BOOLEAN, sealed=BOOLEAN, paused=BOOLEAN)
_TOOL = having(name=STRING, description=STRING, parameters=OBJECT, read_only=BOOLEAN)
_OFFERING = having(
    offers=having(
        tools=array(_TOOL), model=BOOLEAN, embeddings=BOOLEAN, passes=BOOLEAN, known=BOOLEAN
    )
)
_GRAPH = having(
    scope=STRING,
    graph_version=INTEGER,
    nodes=array({"allOf": [_CELL, _OFFERING]}),
    hives=array({"allOf": [_HIVE, _OFFERING]}),
    edges=array(EDGE),
)
_TEMPLATE = having(template_id=STRING, name=STRING, version=maybe(STRING), filesystem_path=STRING)
_SIZE = {
    "messages": INTEGER,
    "errors": INTEGER,
    "dead_letters": INTEGER,
    "last_id": maybe(STRING),
    "last_at": maybe(INTEGER),
}
_NEXT = maybe(having(created_at=INTEGER, id=STRING))
_HEADERS = {"hop": maybe(OBJECT), "context": maybe(OBJECT)}

routes = Routes()


@routes.get("/colony/graph", READERS, query=queries.GRAPH, reply=having(graph=_GRAPH))
async def graph(call: Call) -> Answer:
    """The cells, hives and edges, with the state of each cell and what each node offers."""
    return await call.colony.queries.graph(call.query)


@routes.get(
    "/colony/registry", READERS, query=queries.REGISTRY, reply=having(registry=array(_CELL))
)
async def registry(call: Call) -> Answer:
    """The cells at any depth, inactive ones too."""
    return await call.colony.queries.registry(call.query)


@routes.get(
    "/colony/templates",
    READERS,
    query=queries.TEMPLATES,
    reply=having(templates=array(_TEMPLATE)),
)
async def templates(call: Call) -> Answer:
    """Each version of each template, by name."""
    return await call.colony.queries.templates(call.query)


@routes.get(
    "/colony/trace",
    READERS,
    query=queries.TRACE,
    reply=shape(["trace"], trace=array(ROW), usage=USAGE, total=having(**_SIZE)),
)
async def trace(call: Call) -> Answer:
    """Logged messages, oldest first. With `trace_id`, also the trace's tokens and cost."""
    return await call.colony.queries.trace(call.query)


@routes.get(
    "/colony/traces",
    READERS,
    query=queries.TRACES,
    reply=having(traces=array(having(first=ROW, **_SIZE)), next=_NEXT),
)
async def traces(call: Call) -> Answer:
    """The traces in which some message matches, newest first. The times are those of `first`."""
    return await call.colony.queries.traces(call.query)


@routes.get(
    "/colony/messages",
    READERS,
    query=queries.MESSAGES,
    reply=having(
        messages=array(ROW),
        next=_NEXT,
        scan_budget=INTEGER,
        scan_truncated=BOOLEAN,
        blob_resolution_truncated=BOOLEAN,
    ),
)
async def messages(call: Call) -> Answer:
    """Logged messages, newest first, in pages."""
    return await call.colony.queries.messages(call.query)


@routes.get(
    "/colony/ledger",
    READERS,
    query=queries.LEDGER,
    reply=having(
        ledger=shape(
            ("query", "scan_truncated"),
            query=OBJECT,
            scan_truncated=BOOLEAN,
            messages=having(total=INTEGER, errors=INTEGER, by_model=OBJECT),
            dead_letters=having(total=INTEGER),
            mutations=having(total=INTEGER, by_status=OBJECT),
            unavailable=STRING,
        )
    ),
)
async def ledger(call: Call) -> Answer:
    """Counts of messages, errors, tokens and cost over a span of time, or over one trace."""
    return await call.colony.queries.ledger(call.query)


@routes.get(
    "/colony/dead_letters",
    READERS,
    query=queries.DEAD_LETTERS,
    reply=shape(["dead_letters"], dead_letters=array(DEAD_LETTER), total=INTEGER),
)
async def dead_letters(call: Call) -> Answer:
    """The messages that died: newest first, or with `since`, oldest first.

    One with `failure` holds a cell's error, and a redrive with `input` runs that cell again.
    """
    page = await call.colony.queries.dead_letters(call.query)
    listed = await call.colony.dead_letters.with_failures(page["dead_letters"])
    return page | {"dead_letters": listed}


@routes.post(
    "/colony/eval", READERS, body=shape(["expr"], expr=STRING, **_HEADERS), reply=having(value=ANY)
)
async def evaluate(call: Call) -> Answer:
    """Evaluate a CEL expression as the router would."""
    asked = call.checked()
    try:
        value = await trio.to_thread.run_sync(
            lambda: compile_expression(asked["expr"]).value(*_headers(asked))
        )
    except CelSyntaxError as error:
        raise Refused(422, "cel_syntax", str(error)) from None
    except CelError as error:
        raise Refused(422, "cel_error", str(error)) from None
    if not is_storable(value):
        raise Refused(422, "cel_error", f"the value is nested more than {MAX_DEPTH} deep")
    return {"value": value}


@routes.post(
    "/colony/explain",
    READERS,
    body=shape(
        **{"from": STRING}, **_HEADERS, dead_letter=INTEGER | {"minimum": 0, "maximum": INT64[1]}
    ),
    reply=having(
        **{"from": STRING},
        hop=OBJECT,
        context=OBJECT,
        edges=array({"allOf": [EDGE, having(fired=BOOLEAN, reason=STRING)]}),
    ),
)
async def explain(call: Call) -> Answer:
    """Say of each out-edge of a node whether it fires, and why.

    Give `from` with any `hop` and `context`, or the id of a `dead_letter` to take all three from.
    """
    colony, asked = call.colony, call.checked()
    (context, hop), body = _headers(asked), NO_BODY
    if "dead_letter" in asked:
        id_ = int(asked["dead_letter"])
        if (letter := (await colony.dead_letters.find([id_])).get(id_)) is None:
            raise Refused(404, "not_found", f"there is no dead letter {id_}")
        sender, context, hop = letter.stuck_at, letter.message.context, letter.message.hop
        body = letter.message.body
    elif "from" in asked:
        sender = ROOT.resolve(asked["from"])
    else:
        raise Refused(400, "invalid_request", "the body: needs from or dead_letter")
    if sender not in colony.topology.nodes and not colony.topology.edges_from(sender):
        raise Refused(404, "not_found", f"there is no cell or hive at {sender}")
    edges = [
        verdict.edge.to_json() | {"fired": verdict.fired, "reason": verdict.reason}
        for verdict in explaining.explain(colony.dispatcher.router, sender, context, hop, body)
    ]
    return {"from": sender, "context": context, "hop": hop, "edges": edges}


def _headers(asked: JsonObject) -> tuple[JsonObject, JsonObject]:
    return asked.get("context") or {}, asked.get("hop") or {}
