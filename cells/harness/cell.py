"""The four calls. Each is answered at once; a task reports through emissions of its own."""

from collections.abc import Sequence
from pathlib import Path

import apsw
import trio

from cells.harness import ledger
from cells.harness.ledger import Caller, Outcome
from cells.harness.params import About, Answer, Cancel, Params, Start
from cells.harness.task import Task
from colony.cell import (
    Address,
    Cell,
    CellContext,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    Lifetime,
    Message,
    Offers,
    Power,
    QueryTimeout,
    Replay,
    Role,
    ToolSpec,
    arguments,
    dumps,
    new_id,
    result_turn,
    structure,
    suggestion,
    text_turn,
    turns,
)
from colony.process import process_powers
from colony.toolkit.bridge import apply_update, named_call

CALLS: dict[str, type[About]] = {
    "start_task": Start,
    "answer": Answer,
    "cancel": Cancel,
    "status": About,
}
# No `answer`: a permission prompt is meant for a person. And the params' limits stand.
TOOLS = (
    ToolSpec(
        "start_task",
        "Give a task to a coding agent that can read, write and run things in a workspace. You "
        "get the task's id at once, and its result when it ends. One task runs at a time.",
        (Start,),
        hidden=("task_id", "model", "max_turns"),
    ),
    ToolSpec("status", "See how a task of the coding agent stands.", (About,), read_only=True),
    ToolSpec("cancel", "Stop a running task of the coding agent.", (Cancel,)),
)


class HarnessCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.LONG_RUNNING
    replay = Replay.ASK
    harmless_params = (
        "startup_timeout_ms",
        "external_timeout_ms",
        "kill_grace_ms",
        "query_timeout_ms",
    )

    _nursery: trio.Nursery

    def __init__(self, params: Params, context: CellContext) -> None:
        super().__init__(params, context)
        self._task: Task | None = None
        # A cancellation and the task's own end must not write over each other.
        self._ending = trio.Lock()

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        return [
            Power("shell", "runs commands"),
            Power("files", "reaches the files under its workspace_root"),
            *process_powers(params.sandbox),
        ]

    @classmethod
    def parse(cls, raw: JsonObject) -> Params:
        return structure(Params, raw, lenient=True)

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        if not params.workspace_root.is_dir():
            raise Invalid("workspace_root", "must be an existing directory")

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        connection.execute(ledger.SCHEMA)

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return ToolSpec.offers(TOOLS, address)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        now = self.context.now()
        unreported = await self.context.db.write(lambda c: ledger.give_up(c, now))
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            for task_id in unreported:
                await self._report(task_id)
            await trio.sleep_forever()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        if delivery.is_answer:
            return []  # to a result that took a call edge
        call_id, caller = "", None
        try:
            if isinstance(update := delivery.body.get("params"), dict):
                await apply_update(self, update)
                return []
            if not (calls := turns(delivery.body, "tool_call")):
                raise CellError("invalid_input", "the body has no tool_call turn")
            call_id = str(calls[-1].get("id") or "")
            if spec := ToolSpec.called(TOOLS, delivery):
                fresh = {"task_id": new_id()} if "task_id" in spec.hidden else {}
                call = _read_call(spec.verb, spec.arguments(arguments(calls[-1])) | fresh)
                caller = Caller(self.context.way_back(delivery), call_id)
            else:
                call = _read_call(*named_call(calls[-1]))
            if isinstance(call, Answer) and delivery.message.role is Role.AGENT:
                raise CellError("invalid_input", "an agent cannot answer a permission prompt")
            text = dumps(await self._perform(call, caller, delivery.message))
            hop = {"harness_event": "accepted", "task_id": call.task_id}
        except CellError as error:
            hop, text = {"harness_event": "error", "error_code": error.code}, error.text
        except QueryTimeout as error:
            hop, text = {"harness_event": "error", "error_code": "query_timeout"}, str(error)
        return [Emission(hop, {"messages": [result_turn(text, call_id)]})]

    async def _perform(self, call: About, caller: Caller | None, request: Message) -> JsonObject:
        match call:
            case Start():
                await self._start(call, caller, request)
            case Answer():
                await self._running(call.task_id).answer(call)
            case Cancel():
                await self._cancel(call)
            case _:
                if row := await self._find(call.task_id):
                    return row
                raise CellError("invalid_input", f"there is no task '{call.task_id}'")
        return {"task_id": call.task_id}

    async def _start(self, start: Start, caller: Caller | None, request: Message) -> None:
        if self._task:
            # With the id, one conversation could read or cancel the task of another.
            which = "another task" if caller else f"the task '{self._task.id}'"
            raise CellError("harness_busy", f"{which} is still running")
        root = self.params.workspace_root
        workspace = await trio.to_thread.run_sync(_workspace, root, start.workspace)
        if await self._find(start.task_id):
            raise CellError("invalid_input", f"the task id '{start.task_id}' has been used")
        if refusal := await self.context.budget.reserve(request):
            raise CellError("budget_exceeded", refusal)
        now = self.context.now()
        await self.context.db.write(
            lambda c: ledger.begin(c, start.task_id, str(workspace), now, caller),
            timeout_ms=self.params.query_timeout_ms,
        )
        self._task = Task(start, workspace, self.params, self.context, request, called=bool(caller))
        self._nursery.start_soon(self._see_through, self._task)

    async def _cancel(self, cancel: Cancel) -> None:
        cancelled = Outcome("cancelled", "cancelled", cancel.reason or "The task was cancelled.")
        async with self._ending:
            task, now = self._running(cancel.task_id), self.context.now()
            await self.context.db.write(
                lambda c: ledger.finish(c, task.id, task.outcome(cancelled), now),
                timeout_ms=self.params.query_timeout_ms,
            )
            task.stop(cancelled)

    async def _see_through(self, task: Task) -> None:
        ending = await task.run()
        async with self._ending:
            outcome, now = task.outcome(ending), self.context.now()
            # No timeout: nobody is waiting for an answer, and the outcome must not be lost.
            await self.context.db.write(lambda c: ledger.finish(c, task.id, outcome, now))
            self._task = None
        if outcome.status == "ok":
            self.context.healthy()
        elif outcome.status != "cancelled":
            self.context.unhealthy(f"the last task failed: {outcome.text[:300]}")
        await self._report(task.id)

    async def _report(self, task_id: str) -> None:
        hop, text, caller = await self.context.db.read(lambda c: ledger.report(c, task_id))
        turn = text_turn("assistant", text)
        if caller:
            facts = {key: hop[key] for key in ("task_id", "status", "session_id") if key in hop}
            turn = result_turn(dumps(facts | {"result": text}), caller.call_id)
        await self.context.emit(
            Emission(hop, {"messages": [turn]}, self.params.emit_to),
            key=f"result:{task_id}",
            way_back=caller.way_back if caller else None,
        )
        await self.context.db.write(lambda c: ledger.reported(c, task_id))

    def _running(self, task_id: str) -> Task:
        if self._task and self._task.id == task_id:
            return self._task
        raise CellError("invalid_input", f"the task '{task_id}' is not running")

    async def _find(self, task_id: str) -> JsonObject | None:
        return await self.context.db.read(
            lambda c: ledger.find(c, task_id), timeout_ms=self.params.query_timeout_ms
        )


def _read_call(name: str, given: JsonObject) -> About:
    if name not in CALLS:
        raise CellError("invalid_input", f"unknown call '{name}'.{suggestion(name, list(CALLS))}")
    try:
        return structure(CALLS[name], given)
    except Invalid as error:
        raise CellError("invalid_input", str(error.under("arguments"))) from None


def _workspace(root: Path, given: str) -> Path:
    try:
        root = root.resolve(strict=True)
        workspace = (root / given).resolve(strict=True)
        if workspace.is_relative_to(root) and workspace.is_dir():
            return workspace
    except (OSError, ValueError, RuntimeError):  # Also a NUL in the path, or a loop of links.
        pass
    raise CellError("workspace_invalid", "workspace must be a directory inside workspace_root")
