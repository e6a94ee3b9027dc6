"""Answering the messages that are sent to `/colony/*`.

What a cell has emitted behind such a request is routed only once the request is answered, so a cell
can add an edge and use it in one step.
"""

import structlog
import trio

from colony.model.address import Address
from colony.model.ids import new_id
from colony.model.json import JsonObject
from colony.model.message import Body, Cause, DeadLetter, Message
from colony.runtime.admin.queries import Queries
from colony.runtime.core.services import Services
from colony.runtime.delivery.bodies import load_body
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.waiting import Waiting
from colony.runtime.rewiring.receipts import colony_reply
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.rewiring.verdicts import Origin
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage.journal import JournalUnavailable

log = structlog.get_logger("control")


class ControlRequests:
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        supervisors: Supervisors,
        rewirer: Rewirer,
        queries: Queries,
    ) -> None:
        self._services = services
        self._dispatcher = dispatcher
        self._supervisors = supervisors
        self._rewirer = rewirer
        self._queries = queries
        self._serving: set[str] = set()

    def serve(self, cell_id: str) -> None:
        """Work off a cell's queue, unless that is under way."""
        if cell_id not in self._serving:
            self._serving.add(cell_id)
            self._services.tasks.spawn(self._work, cell_id)

    async def _work(self, cell_id: str) -> None:
        while waiting := self._dispatcher.requests.front(cell_id):
            if waiting.kind == "request":
                await self._answer(cell_id, waiting.message)
            else:
                self._release(cell_id, waiting)
                await trio.lowlevel.checkpoint()
        self._serving.remove(cell_id)
        if supervisor := self._supervisors.by_id.get(cell_id):
            supervisor.notify()

    async def _answer(self, cell_id: str, request: Message) -> None:
        dispatcher, dead = self._dispatcher, None
        try:
            replies = await self._carry_out(request)
        except JournalUnavailable:
            await trio.sleep(1)
            return
        except Exception as error:
            log.exception("request_failed", target=request.target)
            replies, dead = [], DeadLetter(Cause.CELL_CRASHED, request.sender, request, repr(error))
        transaction = dispatcher.begin()
        dispatcher.requests.pop(transaction, cell_id)
        if dead:
            transaction.dead_letter(dead)
        for reply in replies:
            target = self._address(cell_id) or reply.target
            dispatcher.send(transaction, reply._replace(target=target))
        dispatcher.release(transaction, request)
        transaction.submit()

    def _release(self, cell_id: str, waiting: Waiting) -> None:
        dispatcher, message = self._dispatcher, waiting.message
        transaction = dispatcher.begin()
        dispatcher.requests.pop(transaction, cell_id)
        if address := self._address(cell_id):
            message = message._replace(sender=address, reply_to=address)
        route = dispatcher.router.emit if waiting.kind == "emission" else dispatcher.router.send
        dispatcher.record(transaction, route(message), cell_id)
        dispatcher.release(transaction, message)
        transaction.submit()

    def _address(self, cell_id: str) -> Address | None:
        """Where the cell stands now. A replaced one goes on speaking from where it stood."""
        supervisor = self._supervisors.by_id.get(cell_id)
        if supervisor is None or supervisor.node.address.parked:
            return None
        return supervisor.node.address

    async def _carry_out(self, request: Message) -> list[Message]:
        """Returns the replies that are due to the request's `reply_to`."""
        body = (await load_body(self._services.blobs, request.body)).value or {}
        notice = None
        match request.target.removeprefix("/colony/"):
            case "mutations":
                origin = Origin(
                    cell=request.reply_to,
                    role=request.role,
                    message_id=request.id,
                    trace_id=request.trace_id,
                )
                document = (await self._rewirer.submit(body, origin)).document
                notice = _rejection_notice(document)
            case "templates/rescan":
                document = (await self._rewirer.rescan()).document
            case name:
                document = await self._queries.for_cell(name, body)
        if request.reply_to is None:
            return []
        reply = colony_reply(request.reply_to, document, self._services.clock.now())
        reply = reply._replace(calls=request.calls)
        if notice is None:
            return [reply]
        in_trace = reply._replace(id=new_id(), trace_id=request.trace_id, parent_id=request.id)
        return [in_trace._replace(body=Body.of(notice), calls=()), reply]


def _rejection_notice(document: JsonObject) -> JsonObject | None:
    verdict = document.get("mutation", {})
    if verdict.get("outcome") != "rejected":
        return None
    header = {
        "finish_reason": "error",
        "error_code": verdict["error_code"],
        "mutation_id": verdict["id"],
    }
    content = [{"type": "text", "text": verdict["details"]}]
    return {"system": {"header": header}, "messages": [{"role": "system", "content": content}]}
