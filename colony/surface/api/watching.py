"""The daemon itself: its health, events, metrics, routes and mounts."""

import re
from collections.abc import AsyncIterator

import trio
from quart import Response, current_app

from colony import __version__
from colony.runtime.admin.query_params import TRACE_ID, Param, prefix
from colony.surface import openapi
from colony.surface.routes import PUBLIC, READERS, Answer, Call, Routes
from colony.surface.shapes import BOOLEAN, INTEGER, OBJECT, STRING, array, having, maybe, shape

# Keeps proxies from closing a quiet stream, and finds a client that has vanished.
HEARTBEAT_SECONDS = 15

_EVENT_STREAM = "text/event-stream"
_PREFIX = re.compile(r"/(?!/)[A-Za-z0-9._~/-]{0,200}(?<!/)")

routes = Routes()


@routes.get(
    "/health",
    PUBLIC,
    reply=shape(
        ("status", "healthy"),
        status=STRING,
        healthy=BOOLEAN,
        version=STRING,
        io_liveness=array(having(path=STRING, last_success_secs=maybe(INTEGER))),
        trouble=array(having(path=STRING, failed=BOOLEAN, cause=maybe(STRING))),
        progress=array(having(path=STRING, text=STRING)),
        journal_fault=maybe(STRING),
        draining=BOOLEAN,
    ),
)
async def health(call: Call) -> Answer:
    """Always 200 while the daemon answers. Without a needed token, only `status` and `healthy`."""
    report = call.colony.status.health()
    if call.identified is None:
        return {key: report[key] for key in ("status", "healthy")}
    return report | {"version": __version__}


@routes.get(
    "/colony/events",
    READERS,
    query=[prefix("path_prefix", "the path, or either end of a message,"), TRACE_ID],
    headers=[Param("Last-Event-ID", "string", "Go on after this event.")],
    media_type=_EVENT_STREAM,
)
async def events(call: Call) -> Answer:
    """Follow messages, dead letters, mutations, cell states and tokens as server-sent events."""
    position = call.service.events.position(call.headers.get("last-event-id"))
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    response: Response = current_app.response_class(
        _stream(call, position), headers=headers, content_type=_EVENT_STREAM
    )
    response.timeout = None
    return response


async def _stream(call: Call, position: int) -> AsyncIterator[bytes]:
    service, log, query = call.service, call.service.events, call.query
    with log.watching():
        heartbeat = trio.current_time()
        while not (service.closing and position == log.last):
            if trio.current_time() >= heartbeat:
                heartbeat = trio.current_time() + HEARTBEAT_SECONDS
                yield b": open\n\n"
            with service.waiting(max(0, heartbeat - trio.current_time())):
                await log.wait(position)
            if service.access.identify(call.headers) is None:
                return  # Its token has been revoked.
            position, text = log.read(position, query["path_prefix"], query["trace_id"])
            if text:
                yield text


@routes.get("/metrics", READERS, media_type="text/plain")
async def metrics(call: Call) -> Answer:
    """Counters and gauges for Prometheus."""
    from colony.surface.metrics import MEDIA_TYPE, render

    return current_app.response_class(render(call.service), content_type=MEDIA_TYPE)


@routes.get("/openapi.json", READERS, reply=having(openapi=STRING, paths=OBJECT))
async def describe(call: Call) -> Answer:
    """This document."""
    return openapi.document(call.service.routes)


@routes.get(
    "/colony/surfaces",
    READERS,
    query=[Param("format", "string", "Answer as Traefik's HTTP provider.", choices=("traefik",))],
    reply=shape(listener=STRING, surfaces=array(having(mount=STRING, kind=STRING)), http=OBJECT),
)
async def surfaces(call: Call) -> Answer:
    """The cells that serve a path on this listener."""
    mounts, listener = sorted(call.colony.mounts.by_name.items()), str(call.service.endpoint)
    if call.query["format"] is None:
        listed = [{"mount": name, "kind": mounted.kind} for name, mounted in mounts]
        return {"listener": listener, "surfaces": listed}
    routers = {
        f"meclaw-{name}": {"rule": f"PathPrefix(`/{name}`)", "service": "meclaw"}
        for name, _ in mounts
    }
    servers = [{"url": f"http://{call.headers.get('host') or listener}"}]
    return {
        "http": {"routers": routers, "services": {"meclaw": {"loadBalancer": {"servers": servers}}}}
    }


@routes.get("/", PUBLIC, status=307, media_type="text/plain")
async def to_console(call: Call) -> Answer:
    """Redirect to the console, below a valid `X-Forwarded-Prefix`."""
    given = call.headers.get("x-forwarded-prefix", "")
    base = given if _PREFIX.fullmatch(given) and ".." not in given.split("/") else ""
    return current_app.response_class("", 307, {"location": f"{base}/ui/"}, "text/plain")
