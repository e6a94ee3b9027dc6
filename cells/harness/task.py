"""One child process, from its start to an `Outcome`. Nothing that it does can crash the cell."""

import math
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve

from cells.harness import claude_code, ledger
from cells.harness.claude_code import Result, text_of
from cells.harness.ledger import Outcome
from cells.harness.params import Answer, Params, Start
from cells.harness.progress import Progress, added_cost
from colony.cell import (
    CellContext,
    CellError,
    Emission,
    Json,
    JsonObject,
    Message,
    Stopwatch,
    dumps,
    redact,
    secrets_in,
    text_turn,
)
from colony.process import Child, Frames, LastWords, SandboxError, start_failure

MOST_OPEN_QUESTIONS = 100
# How long the program may owe a turn without starting it. It waits as long itself.
LONGEST_PAUSE_SECONDS = 600


class Task:
    _child: Child

    def __init__(
        self,
        start: Start,
        workspace: Path,
        params: Params,
        context: CellContext,
        request: Message,
        *,
        called: bool,
    ) -> None:
        self._called = called
        self._request = request
        self.id = start.task_id
        self._launch = claude_code.launch(params, start)
        self._workspace = workspace
        self._params = params
        self._context = context
        self._environment = params.environment()
        self._secrets = secrets_in(self._environment) + context.secrets.in_results
        self._stopwatch = Stopwatch()
        self._session_id: str | None = None
        self._model: str | None = None
        self._result: Result | None = None
        self._resumes = start.resume_session_id
        self._progress = Progress()
        self._session_cost = 0.0
        self._cost: float | None = None  # of this task alone
        self._verdict: Outcome | None = None  # ours, which beats whatever the child says
        self._questions: dict[str, Json] = {}
        self._writing = trio.StrictFIFOLock()
        self._patience = trio.CancelScope()
        self._spoke = False

    def outcome(self, outcome: Outcome) -> Outcome:
        """`outcome`, unless the task was stopped for another, with what is known of the run."""
        outcome = self._verdict or outcome
        facts: JsonObject = {
            "duration_ms": self._stopwatch.ms,
            "session_id": self._session_id,
            "model": self._model,
        }
        if self._result:
            facts |= {"num_turns": self._result.num_turns, "cost_usd": self._cost}
        return evolve(outcome, text=redact(outcome.text, self._secrets), facts=facts)

    def stop(self, verdict: Outcome) -> None:
        self._verdict = self._verdict or verdict
        self._patience.cancel()

    async def run(self) -> Outcome:
        params = self._params
        if session := self._resumes:
            self._session_cost = await self._context.db.read(lambda c: ledger.cost(c, session))
        try:
            self._child = await self._context.children.start(
                self._launch.argv,
                env=self._environment,
                cwd=self._workspace,
                sandbox=params.sandbox,
                kill_grace=params.kill_grace_ms / 1000,
            )
        except (OSError, SandboxError) as error:
            return Outcome("error", "spawn_failed", start_failure(params.command, error))
        try:
            return await self._supervise()
        finally:
            await self._child.aclose()

    async def _supervise(self) -> Outcome:
        params = self._params
        last_words = LastWords(self._secrets + self._context.secrets.in_errors)
        frames = Frames(self._child.stdout, self._context.log)
        self._patience.deadline = trio.current_time() + params.startup_timeout_ms / 1000
        async with trio.open_nursery() as nursery:
            nursery.start_soon(last_words.drain, self._child.stderr)
            nursery.start_soon(self._prompt)
            nursery.start_soon(self._stop_when_done)
            async for frame in frames:
                await self._take(frame)
            await self._child.wait()
            exit_text = await last_words.explain(params.command, self._child.returncode)
            nursery.cancel_scope.cancel()
        if self._result and self._result.failed:
            return Outcome("error", "harness_crashed", self._result.text)
        if self._result and not self._progress.working:
            return Outcome("ok", None, self._result.text)
        if self._spoke:
            return Outcome("crashed", "harness_crashed", exit_text)
        if self._patience.cancelled_caught:
            text = f"{params.command} wrote no frame within {params.startup_timeout_ms} ms"
            return Outcome("error", "startup_timeout", text)
        return Outcome("error", "harness_crashed", exit_text)

    async def _stop_when_done(self) -> None:
        with self._patience:
            await self._child.wait()
        await self._child.stop()  # Also after an exit: what it started may hold its stdout open.

    async def _prompt(self) -> None:
        # A child that does not read its prompt runs into the startup timeout.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self._writing:
                if self._launch.stdin:
                    await self._child.stdin.send_all(self._launch.stdin)
        if self._params.approval == "off":
            await self._child.stdin.aclose()

    async def _take(self, frame: JsonObject) -> None:
        self._spoke = True
        kind = frame.get("type")
        await self._pace(frame)
        if kind == "result":
            await self._conclude(frame)
        elif kind == "system" and frame.get("subtype") == "init":
            await self._begin(frame)
        elif self._verdict:
            pass  # It is being stopped, and only its cost is still of interest.
        elif kind == "assistant" and (step := claude_code.step(frame)):
            await self._emit("progress", *step)
        elif kind == "control_request" and (request_id := text_of(frame, "request_id")):
            await self._asked(request_id, frame.get("request"))
        elif kind == "control_cancel_request":
            self._questions.pop(text_of(frame, "request_id") or "", None)

    async def _pace(self, frame: JsonObject) -> None:
        was_over = self._progress.over
        self._progress.take(frame)
        if self._progress.working:
            self._patience.deadline = math.inf
        elif not self._progress.over:
            self._patience.deadline = trio.current_time() + LONGEST_PAUSE_SECONDS
        elif not was_over:
            self._patience.deadline = trio.current_time() + self._params.external_timeout_ms / 1000
            await self._child.stdin.aclose()

    async def _begin(self, frame: JsonObject) -> None:
        self._session_id, self._model = text_of(frame, "session_id"), text_of(frame, "model")
        # Stored now, so that the session of a task that a crash cut short can be resumed.
        await self._context.db.write(lambda c: ledger.note_session(c, self.id, self._session_id))
        self._context.healthy()
        await self._emit("progress", {"phase": "started"}, "")

    async def _conclude(self, frame: JsonObject) -> None:
        self._result = Result.of(frame)
        self._session_id = text_of(frame, "session_id") or self._session_id
        if (total := self._result.cost) is None:
            return
        added = added_cost(self._session_cost, total)
        self._cost = (self._cost or 0) + added
        if added:
            await self._context.budget.charge(added, self._request)
            self._session_cost = total
            if session := self._session_id:
                await self._context.db.write(lambda c: ledger.note_cost(c, session, total))

    async def _asked(self, request_id: str, request: Json) -> None:
        if text_of(request, "subtype") != "can_use_tool":
            with suppress(CellError):
                await self._write(claude_code.unsupported(request_id))
        elif len(self._questions) >= MOST_OPEN_QUESTIONS:
            with suppress(CellError):
                await self._write(claude_code.deny(request_id, "Too many open questions."))
        else:
            tool_input = request.get("input", {})
            if self._params.approval == "channel":
                self._questions[request_id] = tool_input
            hop = {"request_id": request_id, "tool_name": text_of(request, "tool_name") or ""}
            await self._emit("question", hop, dumps(tool_input))

    async def answer(self, answer: Answer) -> None:
        request_id = answer.request_id
        if request_id not in self._questions:
            raise CellError("invalid_input", f"no question '{request_id}' waits for an answer")
        tool_input = self._questions.pop(request_id)
        if answer.behavior == "allow":
            await self._write(claude_code.allow(request_id, tool_input))
        else:
            await self._write(claude_code.deny(request_id, answer.message or "Denied."))

    async def _write(self, line: bytes) -> None:
        timeout_ms = self._params.external_timeout_ms
        try:
            with trio.fail_after(timeout_ms / 1000):
                async with self._writing:
                    await self._child.stdin.send_all(line)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise CellError("invalid_input", "the task takes no more input") from None
        except trio.TooSlowError:
            # Half a line may have been written, so the conversation cannot go on.
            text = f"{self._params.command} did not read its input within {timeout_ms} ms"
            self.stop(Outcome("crashed", "harness_crashed", text))
            raise CellError("harness_crashed", text) from None

    async def _emit(self, event: str, hop: JsonObject, text: str) -> None:
        if self._called and event == "progress":
            return  # Its caller wants the result, and each step would be a dead letter.
        hop = {"harness_event": event, "task_id": self.id, "session_id": self._session_id, **hop}
        body = {"messages": [text_turn("assistant", redact(text, self._secrets))]}
        await self._context.emit(
            Emission(ledger.known(hop), body, self._params.emit_to), plain_only=True
        )
