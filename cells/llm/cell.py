"""The order of work: params, system tree, key, budget, one call, one emission.

A model request over a call edge brings its whole prompt, and skips all that is in `cell.db`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import apsw
import orjson
import trio
from attrs import frozen

from cells.llm import catalog, notes, system
from cells.llm.client import Client
from cells.llm.credential import Credential
from cells.llm.failures import Failure, bad_input, untranslatable
from cells.llm.params import Params
from cells.llm.prompt import Called, Prompt, Turn, read_images, read_turns, requested, with_images
from cells.llm.report import Report
from cells.llm.tokens import Tokens
from colony.cell import (
    Address,
    Cell,
    Delivery,
    Emission,
    Finding,
    Invalid,
    JsonObject,
    Lifetime,
    Message,
    Offers,
    Power,
    Replay,
    Retry,
    dumps,
    new_id,
)

_CONVERSATION = ("thread", "channel", "session_id", "chat_id")
_RETRY = Retry(attempts=3, backoff_ms=1000)


@frozen
class Job:
    """The params and the tree as one message left them. Later ones may overtake it."""

    params: Params
    leaves: system.Leaves | None  # None: the message brings its own prompt


def _is_request(message: Message) -> bool:
    # In a hive that was called, plain edges carry the call too. Those messages use the tree.
    return bool(message.calls) and message.hop.get("route") in ("model", "embeddings")


class LlmCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    replay = Replay.REPEAT
    times_out = False
    harmless_params = (
        "model",
        "temperature",
        "max_tokens",
        "reasoning_effort",
        "stream",
        "max_concurrency",
        "external_timeout_ms",
        "attachment_timeout_ms",
        "credential_wait_ms",
    )

    _client: Client
    _notes: notes.Notes
    _credential: Credential[Job]
    _writing: trio.Lock

    @classmethod
    def powers(cls, params: Params) -> list[Power]:
        powers = [Power("network", "reaches the network", acts=False)]
        if params.auth_ref or params.credential_grant_id:
            powers.append(Power("secret", "signs in with a stored credential", acts=False))
        return powers

    @classmethod
    def offers(cls, params: Params, address: Address) -> Offers:
        return Offers(model=bool(params.model), embeddings=bool(params.embedding_model))

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        if not (directory / "cell.db").exists():
            system.seed_rows(directory)

    @classmethod
    async def diagnose(cls, params: Params) -> Sequence[Finding]:
        return await catalog.findings(params)

    @classmethod
    def open_db(cls, connection: apsw.Connection, params: Params) -> None:
        notes.create(connection)

    @classmethod
    def seed(cls, connection: apsw.Connection, params: Params, directory: Path) -> None:
        system.seed(connection, directory)

    @classmethod
    def with_overlay(cls, raw: JsonObject, overlay: JsonObject) -> Params:
        born, params = cls.parse(raw), cls.parse(raw | overlay)
        if born.has_key and params.endpoint != born.endpoint:
            raise Invalid("base_url", "cannot be changed by a message, since the key would follow")
        return params

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    def order_key(self, message: Message) -> str:
        if _is_request(message) and message.hop["route"] == "embeddings":
            return message.id
        for name in _CONVERSATION:
            if (value := message.context.get(name)) is not None:
                return value if isinstance(value, str) else dumps(value)
        return ""

    def is_barrier(self, message: Message) -> bool:
        if _is_request(message):
            return False
        body = message.body.value
        return body is None or "params" in body or "messages" not in body

    def retry_for(self, delivery: Delivery) -> Retry | None:
        return _RETRY if delivery.is_call else None

    def replay_for(self, delivery: Delivery) -> Replay:
        asks = _is_request(delivery.message) or "messages" in delivery.body
        return Replay.REPEAT if asks else Replay.ONCE

    @property
    def may_sleep(self) -> bool:
        return not (self._credential.busy or self._client.pace.holds_back)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        self._client, self._writing = Client(self.context), trio.Lock()
        self._notes = notes.Notes(self.context.db)
        async with trio.open_nursery() as nursery:
            self._credential = Credential(self.context, nursery)
            task_status.started()
            await self._client.connections.tend()

    async def imported(self) -> None:
        self._notes = notes.Notes(self.context.db)

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        body, credential, key = delivery.body, self._credential, None
        secrets = [*self.params.secrets, *filter(None, [credential.key])]
        started_at = int(self.context.now() * 1000)
        report = Report(
            delivery.message, self.params.provider, started_at, secrets, delivery.is_call
        )
        try:
            if "sealed" in body:
                credential.unseal(body["sealed"])
                return []
            if credential.refused_by(body):
                return []
            if (job := await self._job(delivery, report)) is None:
                return []
            if job.params.uses_vault and not credential.key:
                return await credential.park(delivery, job, self.params)
            if (key := job.params.api_key or credential.key) and key not in secrets:
                secrets.append(key)
            if job.leaves is None and delivery.message.hop["route"] == "embeddings":
                vectors = await self._client.vectors(job.params, key, body.get("texts"), report)
                return [report.success("stop", [], vectors=vectors)]
            return [await self._infer(delivery, job, key, report)]
        except Failure as failure:
            if failure.facts.get("kind") == "rate_limited":
                self._client.pace.throttled(failure.facts.get("retry_after_ms"))
            if failure.code == "auth" and credential.key == key:
                credential.key = ""  # The vault may hold a newer one.
            return [report.failure(failure)]
        except orjson.JSONEncodeError:
            return [report.failure(untranslatable("a value is nested too deeply"))]

    async def _job(self, delivery: Delivery, report: Report) -> Job | None:
        """Let the message's writes take effect. Returns what is left to do, if anything."""
        body = delivery.body
        if _is_request(delivery.message):
            if "system" in body or "params" in body:
                raise bad_input("a model request takes instructions, and no system or params")
            return self._credential.reclaim(delivery) or Job(self.params, None)
        async with self._writing:
            if not delivery.resumed:
                await self._admit(delivery)
            report.returned_turns = body.get("messages", [])
            return self._credential.reclaim(delivery) or await self._record(delivery)

    async def _admit(self, delivery: Delivery) -> None:
        body = delivery.body
        if "params" in body:
            try:
                if not delivery.attempt:
                    await self.update_params(body["params"])
            except Invalid as error:
                raise bad_input(str(error)) from None
        elif "system" not in body and "messages" not in body:
            raise Failure("provider_error", "parse", "the body has neither system nor messages")
        if not isinstance(body.get("messages", []), list):
            raise Failure("provider_error", "parse", "messages must be an array")

    async def _record(self, delivery: Delivery) -> Job | None:
        """Write the `system` slot and the input."""
        body, params, now = delivery.body, self.params, int(self.context.now())
        if "system" not in body and "messages" not in body:
            return None
        update = system.Update.of(body.get("system"), params)
        first_id = delivery.idempotency_key if delivery.attempt else delivery.message.id
        arrival = system.Arrival(first_id, new_id() if "messages" in body else first_id)

        def write(connection: apsw.Connection) -> system.Leaves | None:
            leaves = update.apply(connection, params.system_max_slots, now, arrival)
            if "messages" not in body:
                return None
            row = (dumps(body["messages"]), now)
            connection.execute("REPLACE INTO last_input VALUES (1, ?, ?)", row)
            return leaves

        # The receipt holds the tree, so a repeat after a crash sees no later message's slots.
        leaves = await self.context.db.once(delivery, 0, write)
        return None if leaves is None else Job(params, leaves)

    async def _infer(self, delivery: Delivery, job: Job, key: str, report: Report) -> Emission:
        params, context = job.params, self.context
        if not params.model:
            raise bad_input("this llm serves only embeddings; give it a model")
        if params.model != context.raw_params.get("model"):
            report.origin["requested_model"] = params.model
        tokens = Tokens(context, delivery, report.secrets, publishes=params.stream)
        prompt = await self._prompt(delivery, job)
        answer = await self._client.answer(params, key, prompt, tokens, report)
        tokens.end(answer.text or "")
        answer.avoid_ids(turn.id for turn in prompt.turns if isinstance(turn, Called))
        if job.leaves is None:
            return report.success(answer.finish_reason, answer.turns(report.hide, params.model))
        await self._notes.keep(self._thread(delivery, params, prompt.turns), answer, report.hide)
        return report.success(answer.finish_reason, answer.turns(report.hide))

    async def _prompt(self, delivery: Delivery, job: Job) -> Prompt:
        params, body = job.params, delivery.body
        turns = read_turns(body.get("messages"), params.model)
        if (slot := body.get("attachments")) is not None:
            images = await read_images(slot, self.context, params.attachment_timeout_ms)
            turns = with_images(turns, images)
        if job.leaves is None:
            return requested(body, turns)
        instructions = system.instructions(job.leaves, params.system_order)
        turns = await self._notes.restore(self._thread(delivery, params, turns))
        return Prompt(instructions, system.tools(job.leaves), turns)

    def _thread(self, delivery: Delivery, params: Params, turns: list[Turn]) -> notes.Thread:
        message = delivery.message
        return notes.Thread(params.model, self.order_key(message), message.id, turns)
