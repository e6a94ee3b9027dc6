"""The cell: it reads a call, has a worker run it, and answers."""

from collections.abc import Sequence
from pathlib import Path

import trio

from cells.python.calls import call_id, read_call
from cells.python.module import Function, Module, prepare_module
from cells.python.params import Params
from colony.cell import (
    Address,
    Cell,
    CellError,
    Delivery,
    Emission,
    Invalid,
    JsonObject,
    Offers,
    Power,
    Replay,
    Stopwatch,
    dumps,
    result_turn,
    suggestion,
    truncate,
)
from colony.process import Children, process_powers
from colony.process.python import WorkerError, Workers, locate

_NOT_SHOWN = ("env", "source", "sandbox")


class PythonCell(Cell[Params]):
    params_class = Params
    times_out = False
    harmless_params = ("max_concurrency", "external_timeout_ms", "max_bytes")
    code_params = ("source", "file")
    open_params = True

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        if params.sandbox is None:
            return [Power("network", "has the network in its sandbox")]
        # Installing what the module asks for takes the network, whatever the sandbox allows later.
        installs = Power("network", "installs its dependencies from the network", acts=False)
        return [installs, *process_powers(params.sandbox)]

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        try:
            if params.file is not None:
                locate(directory, params.file)
        except Invalid as error:
            raise error.under("file") from None

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return Offers(known=False)

    @classmethod
    async def prepare(cls, params: Params, directory: Path, children: Children) -> Module:
        return await prepare_module(params, directory, children)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        context = self.context
        module = getattr(context, "prepared", None)
        if not isinstance(module, Module):
            module = await self.prepare(self.params, context.directory, context.children)
        self._module = module
        shown = {key: value for key, value in context.raw_params.items() if key not in _NOT_SHOWN}
        self._workers = Workers(context.children, module.program, shown, context.log)
        await self._workers.run(task_status=task_status)

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    @property
    def may_sleep(self) -> bool:
        """Waking would cost the next caller a whole import."""
        return False

    @property
    def version(self) -> str:
        return self._module.program.version

    def needs_approval(self, delivery: Delivery) -> bool:
        function = self._called(delivery)
        return function is not None and function.approval

    def replay_for(self, delivery: Delivery) -> Replay:
        function = self._called(delivery)
        return Replay.REPEAT if function and function.repeatable else Replay.ASK

    async def screen(self, delivery: Delivery) -> Sequence[Emission] | None:
        answer = await self._answer(delivery, {})
        return [answer] if "error_code" in answer.hop else None

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        to_run = {"key": delivery.idempotency_key, "context": delivery.message.context}
        return [await self._answer(delivery, to_run)]

    def _called(self, delivery: Delivery) -> Function | None:
        """`None` only where `handle` will refuse the message."""
        try:
            return self._module.functions.get(read_call(delivery).name)
        except CellError:
            return None

    async def _answer(self, delivery: Delivery, to_run: JsonObject) -> Emission:
        """With an empty `to_run`, the arguments are only validated."""
        stopwatch, secrets = Stopwatch(), self._module.program.secrets
        hop: JsonObject = {}
        try:
            call = read_call(delivery)
            function = self._function(call.name)
            hop["operation"] = call.name
            request = {"tool": call.name, "arguments": dumps(call.arguments), **to_run}
            harmless = function.repeatable or not to_run
            text = secrets.out_of_result(await self._ask(request, harmless=harmless))
        except CellError as error:
            hop |= {"retryable": False} if error.code == "invalid_input" else {}
            hop |= {"finish_reason": "error", "error_code": error.code, **error.hop}
            text = secrets.out_of_error(error.text)
        encoded = text.encode()
        text, size = truncate(encoded, len(encoded), self.params.max_bytes)
        hop |= {**size, "duration_ms": stopwatch.ms}
        return Emission(hop, {"messages": [result_turn(text, call_id(delivery))]})

    def _function(self, name: str) -> Function:
        if function := self._module.functions.get(name):
            return function
        hint = suggestion(name[:64], list(self._module.functions))
        raise CellError("unknown_tool", f"there is no tool '{name[:64]}'.{hint}", retryable=False)

    async def _ask(self, request: JsonObject, *, harmless: bool) -> str:
        try:
            reply = await self._workers.ask(request, self.params.external_timeout_ms / 1000)
        except WorkerError as error:
            raise _lost(error, harmless=harmless) from None
        if "error" not in reply:
            return str(reply["text"])
        if reply["error"] == "tool_error":
            raise CellError("tool_error", reply["text"])
        raise CellError(reply["error"], reply["text"], retryable=False)


def _lost(error: WorkerError, *, harmless: bool) -> CellError:
    if error.reason == "not_started":
        return CellError("io_error", f"the call did not start: {error}", retryable=True)
    if error.reason == "failed":
        return CellError("invalid_result", str(error), retryable=False)
    if harmless:
        code = "timeout" if error.reason == "timeout" else "io_error"
        return CellError(code, str(error), retryable=True)
    text = f"{error}; the call may or may not have had its effect"
    return CellError("outcome_unknown", text, retryable=False)
