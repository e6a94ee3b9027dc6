"""The order of work: params, system tree, key, budget, one call, one emission."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import apsw
import httpx2
import orjson
import trio
from attrs import Factory, define, frozen

from cells.llm import chat, notes, responses, system
from cells.llm.answer import string, usage
from cells.llm.credential import Credential
from cells.llm.failures import Failure, bad_input, bad_reply, untranslatable
from cells.llm.params import Params
from cells.llm.prompt import Called, Prompt, read_images, read_turns, with_images
from cells.llm.provider import Exchange
from cells.llm.tokens import Tokens, hide
from colony.cell import (
    Cell,
    Delivery,
    Emission,
    Invalid,
    Json,
    JsonObject,
    Lifetime,
    Replay,
    Stopwatch,
    dumps,
    new_id,
    secrets_in,
)
from colony.toolkit.http import new_client


@frozen
class Job:
    """The params and the tree as one message left them. Later ones may overtake it if it parks."""

    params: Params
    leaves: system.Leaves


@define
class Report:
    """What is known about one message, whichever way it ends."""

    started_at: int
    secrets: list[str]
    returned_turns: list[Json] = Factory(list)  # an error carries them on, for a failover
    origin: JsonObject = Factory(dict)  # model and response_id
    usage: JsonObject = Factory(dict)
    stopwatch: Stopwatch = Factory(Stopwatch)

    def hide(self, text: str) -> str:
        return hide(text, self.secrets)

    def success(self, finish_reason: str, turns: list[JsonObject]) -> Emission:
        return self._emission(
            {"finish_reason": finish_reason, "model": self.origin["model"]}, turns
        )

    def failure(self, failure: Failure) -> Emission:
        error = failure.report(self.secrets)
        hop = {"finish_reason": "error", "error_code": failure.code}
        if "retry_after_ms" in error:
            hop["retry_after_ms"] = error["retry_after_ms"]
        return self._emission(hop, self.returned_turns, error=error)

    def _emission(self, hop: JsonObject, turns: list[Json], **more: Json) -> Emission:
        latency = {"latency_ms": self.stopwatch.ms}
        meta = {"provider": "openai", **self.origin, **latency, "started_at": self.started_at}
        return Emission(hop | latency | self.usage, {"messages": turns, "meta": meta | more})


class LlmCell(Cell[Params]):
    params_class = Params
    lifetime = Lifetime.STATEFUL
    replay = Replay.REPEAT

    _client: httpx2.AsyncClient
    _credential: Credential[Job]

    @classmethod
    def validate(cls, params: Params, directory: Path) -> None:
        if not (directory / "cell.db").exists():
            system.seed_rows(directory)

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

    def replay_for(self, delivery: Delivery) -> Replay:
        return Replay.REPEAT if "messages" in delivery.body else Replay.ONCE

    @property
    def may_sleep(self) -> bool:
        return not self._credential.busy

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with await new_client() as self._client, trio.open_nursery() as nursery:
            self._credential = Credential(self.context, nursery)
            task_status.started()
            await trio.sleep_forever()

    async def handle(self, delivery: Delivery) -> Sequence[Emission]:
        report, body = Report(int(self.context.now() * 1000), self._secrets()), delivery.body
        try:
            if "sealed" in body:
                self._credential.unseal(body["sealed"])
                return []
            if self._credential.refused_by(body):
                return []
            if not delivery.resumed:
                await self._admit(body)
            report.returned_turns = body.get("messages", [])
            job = self._credential.reclaim(delivery) or await self._record(delivery)
            if job is None:
                return []
            if job.params.uses_vault and not self._credential.key:
                return self._credential.park(delivery, job, self.params)
            return [await self._infer(delivery, job, report)]
        except Failure as failure:
            if failure.code == "auth":
                self._credential.key = ""  # The vault may hold a newer one.
            return [report.failure(failure)]
        except orjson.JSONEncodeError:
            return [report.failure(untranslatable("a value is nested too deeply"))]

    def _secrets(self) -> list[str]:
        url = urlsplit(self.params.endpoint)
        keys = (self.params.api_key, self._credential.key, unquote(url.password or ""))
        return [*filter(None, keys), *secrets_in(dict(parse_qsl(url.query)))]

    async def _admit(self, body: JsonObject) -> None:
        if "params" in body:
            try:
                await self.update_params(body["params"])
            except Invalid as error:
                raise bad_input(str(error)) from None
        elif "system" not in body and "messages" not in body:
            raise Failure("provider_error", "parse", "the body has neither system nor messages")
        if not isinstance(body.get("messages", []), list):
            raise Failure("provider_error", "parse", "messages must be an array")

    async def _record(self, delivery: Delivery) -> Job | None:
        """Write the `system` slot and the input. Returns what is left to do, if anything."""
        body, params, now = delivery.body, self.params, int(self.context.now())
        if "system" not in body and "messages" not in body:
            return None
        update = system.Update.of(body.get("system"), params)

        def write(connection: apsw.Connection) -> system.Leaves | None:
            update.apply(connection, params.system_max_slots, now)
            if "messages" not in body:
                return None
            row = (dumps(body["messages"]), now)
            connection.execute("REPLACE INTO last_input VALUES (1, ?, ?)", row)
            return system.load(connection)

        # The receipt holds the tree, so a repeat after a crash sees no later message's slots.
        leaves = await self.context.db.once(delivery, 0, write)
        return None if leaves is None else Job(params, leaves)

    async def _infer(self, delivery: Delivery, job: Job, report: Report) -> Emission:
        params, context = job.params, self.context
        dialect = responses if params.uses_responses else chat
        body = dialect.request(params, await self._prompt(delivery.body, job))
        members = (body | params.provider_extra).items()
        request = orjson.dumps({key: value for key, value in members if value is not None})
        if refusal := await context.budget.reserve():
            raise Failure("budget_exceeded", "wire", refusal)
        tokens = Tokens(context, delivery.message, report.secrets)
        on_text = tokens.add if params.stream else lambda text: None
        exchange = Exchange(self._client, params, request, on_text, context.now, report.secrets)
        document = await exchange.run(params.api_key or self._credential.key)
        tokens.end()
        # An answer that cannot be used has still been paid for.
        report.usage = usage(document)
        if cost := report.usage.get("cost"):
            await context.budget.charge(cost)
        for key, source in (("model", "model"), ("response_id", "id")):
            if name := string(document, source):
                report.origin[key] = report.hide(name)[:500]
        answer = dialect.answer(document)
        if "model" not in report.origin:
            raise bad_reply("the reply names no model")
        report.origin.setdefault("response_id", new_id())
        if answer.calls:
            keep = partial(notes.keep, model=params.model, calls=answer.calls, hide=report.hide)
            await context.db.write(keep)
        return report.success(answer.finish_reason, answer.turns(report.hide))

    async def _prompt(self, body: JsonObject, job: Job) -> Prompt:
        params, kept = job.params, {}
        tools = system.tools(job.leaves)
        instructions = system.instructions(job.leaves, params.system_order)
        slot = body.get("attachments")
        images = await read_images(slot, self.context, params.attachment_timeout_ms)
        turns = with_images(read_turns(body["messages"]), images)
        if call_ids := [turn.id for turn in turns if isinstance(turn, Called)]:
            kept = await self.context.db.read(lambda c: notes.find(c, params.model, call_ids))
        return Prompt(instructions, tools, turns, kept)
