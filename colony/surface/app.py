"""The ASGI application: every request is identified, bounded and read here before it is routed."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qsl

import orjson
import structlog
from quart import Response, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from colony.model.json import Json
from colony.runtime.admin.query_params import BadQuery, from_text
from colony.runtime.core.faults import Conflict, Forbidden, NotFound, first_cause, is_outage
from colony.runtime.core.mounts import Mounted
from colony.runtime.delivery.ingress import IngressRefused
from colony.storage.reading import TooCostly
from colony.surface.access import Caller, require
from colony.surface.errors import UNAVAILABLE, Refused
from colony.surface.exchange import (
    LINGER_SECONDS,
    USUAL_LIMIT,
    BodyLimit,
    ClientGone,
    Receive,
    Replayed,
    Scope,
    Send,
    json_headers,
    read_body,
    send_json,
    turn_away,
)
from colony.surface.routes import Call, Reply, Route, Service
from colony.toolkit.asgi import HTML, RESERVED_MOUNTS, GuardedApp, error_page

# Each has `routes`.
MODULES = (
    "colony.surface.api.messages",
    "colony.surface.api.mutations",
    "colony.surface.api.catalog",
    "colony.surface.api.deploys",
    "colony.surface.api.rehearsals",
    "colony.surface.api.gate",
    "colony.surface.api.looking",
    "colony.surface.api.conversations",
    "colony.surface.api.backup",
    "colony.surface.api.operating",
    "colony.surface.api.watching",
    "colony.surface.console.api",
    "colony.surface.console.cells",
    "colony.surface.console.files",
)

# Nobody without a token gets to fill the daemon's memory.
_NO_TOKEN = BodyLimit(0, 401, "unauthorized")
_SEE_LOG = "the daemon's log has the cause"
_INGRESS = {
    "nesting_too_deep": 422,
    "forbidden": 403,
    "too_many_lines": 413,
    "headers_too_large": 413,
}

log = structlog.get_logger("http")


def all_routes() -> list[Route]:
    return [route for name in MODULES for route in import_module(name).routes]


class _Received(NamedTuple):
    caller: Caller | None
    headers: Mapping[str, str]
    content: bytes
    query: bytes


class App:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._by_place = {(route.method, route.rule): route for route in service.routes}
        self._quart = quart = QuartTrio("colony", static_folder=None)
        quart.url_map.merge_slashes = False
        quart.register_error_handler(HTTPException, self._no_route)
        for route in service.routes:
            quart.add_url_rule(
                route.rule,
                f"{route.method} {route.rule}",
                partial(self._view, route),
                methods=[route.method],
                provide_automatic_options=False,
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        colony, first = self._service.colony, scope["path"][1:].partition("/")[0]
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        mounted = await colony.mounts.find(first, colony.supervisors.is_starting)
        app = mounted and mounted.mount.app
        try:
            if mounted:
                await self._serve_mount(mounted, headers, scope, receive, send)
            elif first not in RESERVED_MOUNTS and colony.supervisors.is_starting(first):
                # A client takes 404 or 401 for final, and tries again after this.
                raise Refused(503, UNAVAILABLE, "the cell that serves this path is starting")
            else:
                await self._serve(headers, scope, receive, send)
        except Refused as refusal:
            status, document = refusal.status, cast("Json", refusal.to_json())
            if isinstance(app, GuardedApp):
                document = app.refusal(status, refusal.error, refusal.detail)
            self._service.counters.requests["none", status] += 1
            await turn_away(status, document, scope, receive, send)
        except ClientGone:
            pass
        finally:
            if scope["type"] == "websocket":
                scope["state"]["close_within"](LINGER_SECONDS)

    async def _serve_mount(
        self,
        mounted: Mounted,
        headers: Mapping[str, str],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        access = self._service.access
        if not isinstance(mounted.mount.app, GuardedApp):
            access.identify(headers)
        elif scope["type"] == "http":
            scope["colony.local"] = access.is_local(headers, scope["http_version"])
            scope["colony.waiting"] = self._service.waiting
        else:
            raise Refused(404, "not_found", "no WebSocket is served at this path")
        if scope["type"] == "http":
            receive, send = Replayed(await read_body(headers, receive), receive, send).channels
        if self._service.colony.mounts.by_name.get(mounted.mount.name) is not mounted:
            raise Refused(503, UNAVAILABLE, "the cell stopped while the request was arriving")
        await mounted.serve(scope, receive, send)

    async def _serve(
        self, headers: Mapping[str, str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        path, caller = scope["path"], self._service.access.identify(headers)
        if scope["type"] != "http" or not path.startswith("/"):
            raise Refused(404, "not_found", "nothing is served at this path")
        route = self._by_place.get((scope["method"], path))
        if route and route.roles is not None:
            require(caller, route.roles)
        limit = _NO_TOKEN if caller is None else route.limit if route else USUAL_LIMIT
        content = await read_body(headers, receive, limit)
        received = _Received(caller, headers, content, scope["query_string"])
        if route and route.lean and not received.query:
            answer = await self._answer(route, received, {})
            assert isinstance(answer, Reply)
            await send_json(send, *answer)
        else:
            quart: Any = self._quart
            channels = Replayed(content, receive, send).channels
            await quart(scope | {"colony.received": received}, *channels)

    async def _view(self, route: Route, **path: str) -> Response:
        received = request.scope["colony.received"]  # type: ignore[typeddict-item]
        answer = await self._answer(route, received, path)
        return self._response(answer) if isinstance(answer, Reply) else answer

    async def _answer(
        self, route: Route, received: _Received, path: Mapping[str, str]
    ) -> Reply | Response:
        caller, headers, content, text = received
        try:
            if route.roles is not None:
                require(caller, route.roles)
            # `?id=$UNSET` must not turn a removal of one into a removal of all.
            removes = route.method == "DELETE"
            given = parse_qsl(text.decode(errors="replace"), keep_blank_values=removes)
            query = from_text(route.query, dict(given))
            call = Call(self._service, route, caller, headers, content, query, path)
            answer = await route.handler(call)
        except Exception as error:
            refusal = _refusal(error, route)
            answer = Reply(refusal.status, refusal.to_json())
        if isinstance(answer, dict):
            answer = Reply(200, answer)
        status = answer.status if isinstance(answer, Reply) else answer.status_code
        self._service.counters.requests[f"{route.method} {route.rule}", status] += 1
        return answer

    async def _no_route(self, error: HTTPException) -> Response:
        status, token = error.code or 500, error.name.lower().replace(" ", "_")
        self._service.counters.requests["none", status] += 1
        headers = request.scope["colony.received"].headers  # type: ignore[typeddict-item]
        if status == 404 and (
            page := error_page(headers, status, "nothing is served at this path")
        ):
            return self._quart.response_class(page, status, content_type=HTML)
        detail = _SEE_LOG if status >= 500 else "/openapi.json lists every route and its methods"
        response = self._response(Reply(status, Refused(status, token, detail).to_json()))
        if isinstance(error, MethodNotAllowed):
            response.headers["allow"] = ", ".join(sorted(error.valid_methods or ()))
        return response

    def _response(self, reply: Reply) -> Response:
        content = orjson.dumps(reply.document)
        return self._quart.response_class(content, reply.status, json_headers(reply.status))


def _refusal(error: BaseException, route: Route) -> Refused:
    match cause := first_cause(error):
        case Refused():
            return cause
        case BadQuery():
            return Refused(400, "bad_query", str(cause))
        case NotFound():
            return Refused(404, "not_found", str(cause))
        case Forbidden():
            return Refused(403, "forbidden", str(cause))
        case Conflict():
            return Refused(409, cause.code, str(cause))
        case TooCostly():
            return Refused(422, "query_too_costly", str(cause))
        case IngressRefused() if cause.code in _INGRESS:
            return Refused(_INGRESS[cause.code], cause.code, str(cause))
    if isinstance(cause, IngressRefused) or is_outage(cause):
        return Refused(503, UNAVAILABLE, str(cause))
    log.error("request_failed", route=f"{route.method} {route.rule}", exc_info=error)
    return Refused(500, "internal_error", _SEE_LOG)
