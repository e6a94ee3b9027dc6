"""Declaring a route. Its decorator is all that dispatch, access and `/openapi.json` go by.

    routes = Routes()

    @routes.post("/colony/things/<id>", OPERATOR, body=shape(["name"], name=STRING), reply=...)
    async def rename(call: Call) -> Answer:
        '''The docstring is the description.'''
        return {"id": call.path["id"], "name": call.checked()["name"]}

A module's `routes` is served once it is listed in `colony.surface.app.MODULES`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import orjson
import structlog
import trio
from attrs import define, field, frozen
from quart import Response

from colony.model.json import MAX_DEPTH, Json, JsonObject, TooManyContainers, is_storable, loads
from colony.model.message import Role
from colony.runtime.admin.query_params import Param
from colony.runtime.colony import Colony
from colony.surface.access import Access, Caller, require
from colony.surface.counters import Counters
from colony.surface.errors import Refused
from colony.surface.event_log import EventLog
from colony.surface.exchange import JSON, USUAL_LIMIT, BodyLimit
from colony.surface.listener import Endpoint
from colony.toolkit.asgi import GuardedApp

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator


OPERATOR = (Role.OPERATOR,)
WRITERS = (Role.OPERATOR, Role.AGENT)
READERS = (Role.OPERATOR, Role.AGENT, Role.READER)
PUBLIC = None

log = structlog.get_logger("operator")


class Reply(NamedTuple):
    status: int
    document: Json


# A bare object is a 200.
Answer: TypeAlias = JsonObject | Reply | Response
Handler: TypeAlias = Callable[["Call"], Awaitable[Answer]]


@frozen(slots=False, eq=False)
class Route:
    method: str
    rule: str  # as Quart reads it
    roles: Sequence[Role] | None
    handler: Handler
    query: Sequence[Param] = ()
    headers: Sequence[Param] = ()
    body: JsonObject | None = None  # the schema of a JSON body
    other_bodies: Mapping[str, JsonObject] = field(factory=dict)  # by media type
    reply: JsonObject = field(factory=dict)  # the schema of the usual answer
    status: int = 200
    media_type: str = JSON
    other_replies: Mapping[int, str] = field(factory=dict)
    limit: BodyLimit = USUAL_LIMIT  # for a rule without variables
    # Without a query it is answered before Quart, so it gives JSON and ignores a disconnect.
    lean: bool = False

    @cached_property
    def validator(self) -> Draft202012Validator:
        from jsonschema import Draft202012Validator

        return Draft202012Validator(self.body or {})


class Routes:
    def __init__(self) -> None:
        self._routes: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def add(
        self, method: str, rule: str, roles: Sequence[Role] | None, **keys: Any
    ) -> Callable[[Handler], Handler]:
        """`keys` are the optional fields of `Route`."""

        def declare(handler: Handler) -> Handler:
            self._routes.append(Route(method, rule, roles, handler, **keys))
            return handler

        return declare

    def get(
        self, rule: str, roles: Sequence[Role] | None, **keys: Any
    ) -> Callable[[Handler], Handler]:
        return self.add("GET", rule, roles, **keys)

    def post(
        self, rule: str, roles: Sequence[Role] | None, **keys: Any
    ) -> Callable[[Handler], Handler]:
        return self.add("POST", rule, roles, **keys)


@define
class Service:
    """What the routes of one listener share."""

    colony: Colony
    endpoint: Endpoint
    access: Access
    routes: Sequence[Route]
    events: EventLog
    counters: Counters
    closing: bool = False
    _waits: set[trio.CancelScope] = field(factory=set, init=False)

    @contextmanager
    def waiting(self, seconds: float) -> Iterator[None]:
        """Cancel the block after `seconds`, or as soon as the listener closes."""
        with trio.move_on_after(0 if self.closing else seconds) as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def close(self) -> None:
        self.closing = True
        for scope in self._waits:
            scope.cancel()
        for mounted in self.colony.mounts.by_name.values():
            # Such an app waits through `waiting`, and its other requests deserve their grace.
            if not isinstance(mounted.mount.app, GuardedApp):
                mounted.hang_up()


@define
class Call:
    """One request, whose caller has a role that the route admits."""

    service: Service
    route: Route
    identified: Caller | None  # `None` only on a public route
    headers: Mapping[str, str]  # by lower-case name
    content: bytes
    query: JsonObject  # each declared parameter, checked, or its default
    path: Mapping[str, str]

    @property
    def colony(self) -> Colony:
        return self.service.colony

    @property
    def caller(self) -> Caller:
        return require(self.identified, READERS)

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def record(self, event: str, **facts: Json) -> None:
        """Log a deed that no table keeps, with the name of the token that did it."""
        log.info(event, **facts, **({"by": self.caller.name} if self.caller.name else {}))

    def json(self) -> Json:
        """The body, for a handler that judges its shape itself."""
        if self.media_type != JSON:
            raise Refused(415, "unsupported_media_type", f"send 'Content-Type: {JSON}'")
        if not is_storable(document := parse_json(self.content)):
            raise Refused(422, "nesting_too_deep", f"JSON may be nested {MAX_DEPTH} deep")
        return document

    def checked(self) -> JsonObject:
        """The body, which fits the route's schema."""
        return self.check(self.json())

    def check(self, document: JsonObject) -> JsonObject:
        if error := next(self.route.validator.iter_errors(document), None):
            place = error.json_path.removeprefix("$").removeprefix(".") or "the body"
            cause = f"{error.validator} must be {error.validator_value}"
            missing = error.validator == "required"
            raise Refused(400, "invalid_request", f"{place}: {error.message if missing else cause}")
        return document


def parse_json(content: bytes) -> Json:
    try:
        return loads(content)
    except TooManyContainers as error:
        raise Refused(413, "payload_too_large", str(error)) from None
    except orjson.JSONDecodeError as error:
        raise Refused(400, "invalid_json", str(error)) from None
