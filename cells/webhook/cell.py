"""A request is verified, committed under its event's id, and only then answered."""

from collections.abc import Sequence
from typing import Any

import trio
from attrs import frozen

from cells.webhook.schemes import SCHEMES, Event, SchemeName, Unverified
from colony.cell import (
    Cell,
    CellContext,
    Delivery,
    Emission,
    Invalid,
    Json,
    Lifetime,
    Mount,
    Power,
    Replay,
    at_least,
    conversation,
    not_empty,
    param,
    text_turn,
)
from colony.toolkit.asgi import GuardedApp, Request, mount_fault

# GitHub hangs up after ten.
COMMIT_SECONDS = 8
LONGEST_NAME = 256


@frozen(kw_only=True)
class Params:
    mount: str = param(doc="The path that takes the requests.", check=mount_fault)
    scheme: SchemeName = param(doc="How the sender signs.", default="standard")
    secret: str = param(doc="The signing secret, as the sender shows it.", secret=True)
    previous_secret: str = param(
        doc="Also accepted, while you change the secret.", default="", secret=True
    )
    tolerance_secs: int = param(
        doc="How far the signed time may be from now.", default=300, check=at_least(1)
    )
    max_bytes: int = param(doc="A larger body is refused.", default=1 << 20, check=at_least(1))
    emit_to: str = param(doc="The target that labels each event.", default=".", check=not_empty)

    @property
    def secrets(self) -> list[str]:
        return [self.secret, self.previous_secret] if self.previous_secret else [self.secret]

    def __attrs_post_init__(self) -> None:
        for name, secret in zip(("secret", "previous_secret"), self.secrets, strict=False):
            try:
                key = SCHEMES[self.scheme].key(secret)
            except ValueError:
                raise Invalid(name, "must be whsec_ and then base64, for this scheme") from None
            if not key:
                raise Invalid(name, "must not be empty")


@frozen
class App(GuardedApp):
    """The signature is its guard, so it needs no check of `Host` or `Origin`."""

    _params: Params
    _context: CellContext

    def refusal(self, status: int, error: str, detail: str) -> Json:
        return {"error": error, "detail": detail}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request, limit = Request(scope, receive, send), self._params.max_bytes
        if request.path not in ("", "/"):
            await request.refuse(404, "not_found", f"events go to /{request.mount}")
        elif request.method != "POST":
            await request.refuse(405, "method_not_allowed", "use POST", {"allow": "POST"})
        elif len(body := (await receive())["body"]) > limit:  # The daemon has read all of it.
            await request.refuse(413, "too_large", f"the body is larger than {limit} bytes")
        else:
            await self._take(request, body)

    async def _take(self, request: Request, body: bytes) -> None:
        params, scheme = self._params, SCHEMES[self._params.scheme]
        try:
            now = self._context.now()
            scheme.verify(request.headers, body, params.secrets, now, params.tolerance_secs)
            event = scheme.event(request.headers, body.decode())
            with trio.fail_after(COMMIT_SECONDS):
                await self._commit(event)
        except Unverified as error:
            await request.refuse(401, "invalid_signature", str(error))
        except UnicodeDecodeError:
            await request.refuse(400, "invalid_body", "the body is not UTF-8")
        except trio.TooSlowError:
            await request.refuse(503, "unavailable", "the event could not be stored; send it again")
        else:
            self._context.healthy()
            await request.respond_json(202, {"event_id": event.id})

    async def _commit(self, event: Event) -> None:
        hop = {"event_id": event.id[:LONGEST_NAME], "event_type": event.type[:LONGEST_NAME]}
        await self._context.emit(
            Emission(hop, {"messages": [text_turn("user", event.text)]}, self._params.emit_to),
            key=event.id,
            context=conversation(self._context.address, hop["event_id"], self._params.scheme),
        )


class WebhookCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.REPEAT

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [Power("network", "takes requests from the network")]

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        name = self.params.mount
        with self.context.mount(Mount(name, App(self.params, self.context))) as mounted:
            if not mounted:
                self.context.log.error("another cell holds this mount", mount=name)
                self.context.unhealthy(f"another cell holds the mount '{name}'")
            task_status.started()
            await trio.sleep_forever()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if not delivery.is_answer:
            self.context.log.warning("dropped a message: a webhook takes only HTTP requests")
        elif code := delivery.message.hop.get("error_code"):
            trace = delivery.message.trace_id
            self.context.log.warning("an event was not handled", error_code=code, trace_id=trace)
        return []
