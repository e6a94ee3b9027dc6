"""Supervising one cell: waking it for mail, letting it sleep, and restarting it after a crash.

A sleeping cell is this object and nothing else: no task, thread, process or open database.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import apsw
import structlog
import trio
from attrs import define, field

from colony.cell import Cell, CellDb, Invalid, Lifetime
from colony.cell.db import connect
from colony.model.message import Cause
from colony.model.node import Node
from colony.runtime.core import faults
from colony.runtime.core.feed import Event
from colony.runtime.supervision.awake_limiter import AwakeLimiter
from colony.runtime.supervision.cell_context import Context, Environment, Health
from colony.runtime.supervision.handling import Handler
from colony.runtime.supervision.states import TRANSITIONS, CellEvent, CellState
from colony.runtime.supervision.workers import Workers
from colony.storage import graph

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 30.0
LONGEST_OUTAGE_BACKOFF = 2.0
SECONDS_TO_FORGET_A_CRASH = 60.0
# How long an instance may go on with what it has in hand, after a mutation has replaced it or has
# switched its cell off.
REPLACED_SECONDS = 300.0
REMOVED_SECONDS = 5.0

log = structlog.get_logger("supervisor")


@define(eq=False)
class _Life:
    """One task, which runs one instance after another until the cell sleeps."""

    scope: trio.CancelScope = field(factory=trio.CancelScope)
    ended: trio.Event = field(factory=trio.Event)
    workers: Workers | None = None


class Supervisor:
    def __init__(self, environment: Environment, limiter: AwakeLimiter, node: Node) -> None:
        self.node = node
        self.kind = environment.services.cell_types[node.type]
        self.mailbox = environment.dispatcher.mailboxes[node.id]
        self.mailbox.on_mail = self.notify
        if self.kind.redact.__func__ is not Cell.redact.__func__:  # type: ignore[attr-defined]
            self.mailbox.redact = self.kind.redact
        self.state: CellState = "asleep"
        self.health = Health()
        self.paused = False
        self.holds = 0
        self.has_run = False
        self.restarts = 0
        self._environment = environment
        self._services = environment.services
        self._limiter = None if self.kind.lifetime is Lifetime.LONG_RUNNING else limiter
        self._life: _Life | None = None
        self._retired: tuple[_Life, ...] = ()  # they only finish what they have in hand
        self._keyed_by: Node | None = None
        self._crashes = 0
        self._last_crash = 0.0
        self._size_mailbox()

    @cached_property
    def db_turn(self) -> trio.CapacityLimiter:
        """Whoever holds it has the cell's database to themselves."""
        return trio.CapacityLimiter(1)

    @property
    def workers(self) -> Workers | None:
        """Of the instance that takes mail."""
        return self._life.workers if self._life else None

    @property
    def instances(self) -> list[Workers]:
        return [life.workers for life in (self._life, *self._retired) if life and life.workers]

    @property
    def in_hand(self) -> int:
        return sum(workers.in_hand for workers in self.instances)

    @property
    def running(self) -> bool:
        return self.state != "asleep"

    @property
    def failed(self) -> bool:
        """It has crashed too often, and only a mutation starts it again."""
        return self.mailbox.closed

    @property
    def status(self) -> str:
        stateless = self.kind.lifetime is Lifetime.STATELESS
        if self.running or (stateless and self.node.active and not self.failed):
            return "Awake"
        return "Asleep" if self.has_run else "NotYetSpawned"

    @property
    def may_take_mail(self) -> bool:
        requests = self._environment.dispatcher.requests
        return not (self.holds or self.paused or requests.backed_up(self.node.id))

    def notify(self) -> None:
        """Something has changed that may give the cell work."""
        if life := self._life:
            if life.workers:
                life.workers.notify()
        elif (
            not self.holds
            and self._may_overlap()
            and self._has_reason_to_run()
            and (self._limiter is None or self._limiter.admit(self))
        ):
            self._advance("wake")
            self._life = _Life()
            self._services.tasks.spawn(self._live, self._life)

    def update(self, node: Node, *, revive: bool, succeeded: bool) -> None:
        """`succeeded`: another cell takes over its mail."""
        old, self.node = self.node, node
        if revive:
            self.mailbox.closed, self._crashes, self.health.trouble = False, 0, None
        self._size_mailbox()
        changed = (old.address, old.active, old.config) != (node.address, node.active, node.config)
        if changed and self._life is not None:
            self._life.scope.cancel()
        for life in self._retired if not (node.active or succeeded) else ():
            life.scope.deadline = min(life.scope.deadline, trio.current_time() + REMOVED_SECONDS)

    async def retire(self) -> None:
        """End the instance, or if it is busy let it finish on its own. Hold the cell first."""
        if (life := self._life) is None:
            return
        if not (life.workers and life.workers.in_hand):
            life.scope.cancel()
            await life.ended.wait()
            return
        life.workers.leave()
        life.workers.context.last_exits = self._environment.dispatcher.router.exits(
            self.node.address
        )
        life.scope.deadline = trio.current_time() + REPLACED_SECONDS
        self._life, self._retired = None, (*self._retired, life)
        self._requeue_parked(life.workers.context)
        self.mailbox.unschedule()
        self._advance("stop")

    async def stop(self) -> None:
        """End every instance, and return its messages to the mailbox. Hold the cell first."""
        lives = [life for life in (self._life, *self._retired) if life]
        for life in lives:
            life.scope.cancel()
        for life in lives:
            await life.ended.wait()

    def unpark(self, seq: int) -> None:
        """Return this message to the mailbox, if an instance has parked it."""
        for parked in (workers.context.parked for workers in self.instances):
            for delivery in [delivery for delivery, item in parked.items() if item.seq == seq]:
                self.mailbox.requeue(parked.pop(delivery))

    @asynccontextmanager
    async def files_closed(self) -> AsyncIterator[None]:
        """Inside the block no instance has `cell.db` open, so the cell's folder may move."""
        databases = [w.context.open_db for w in self.instances if w.context.open_db]
        if not databases:
            yield
            return
        with trio.move_on_after(REMOVED_SECONDS) as patience:
            await self.db_turn.acquire()
        if patience.cancelled_caught:  # A query that hangs must not hold up the colony.
            await self.stop()
            await self.db_turn.acquire()
        try:
            for database in databases:
                await trio.to_thread.run_sync(database.disconnect)
            yield
        finally:
            self.db_turn.release()

    def _may_overlap(self) -> bool:
        """Whether an instance may start while earlier ones are finishing."""
        shares = self.kind.lifetime is not Lifetime.LONG_RUNNING
        return all(shares and life.workers and life.workers.independent for life in self._retired)

    def _advance(self, event: CellEvent) -> None:
        self.state = TRANSITIONS[self.state][event]

    def _size_mailbox(self) -> None:
        settings = self._services.settings
        self.mailbox.capacity = self.node.config.mailbox_size or settings.mailbox_default_capacity

    def _has_reason_to_run(self) -> bool:
        if self.failed or not self.node.active:
            return self.mailbox.has_mail or self.mailbox.blocked > 0
        if self.kind.lifetime is Lifetime.LONG_RUNNING:
            return True
        return self.mailbox.has_mail and self.may_take_mail

    async def _live(self, life: _Life) -> None:
        try:
            with life.scope:
                await self._supervise(life)
        finally:
            if current := self._life is life:
                self._advance("stop")
                self._life = None
            self._retired = tuple(other for other in self._retired if other is not life)
            life.ended.set()
        if current and self._limiter:
            self._limiter.admit_next(self)
        if self._life is None:
            self._announce("asleep")
        self.notify()

    async def _supervise(self, life: _Life) -> None:
        outages = 0
        while self.node.active and not self.failed:
            try:
                await self._run_instance(life)
                return
            except Exception as error:
                if life is not self._life:
                    self.report_crash(error, self.describe(error))
                    return
                self._advance("fault")
                reason = self.describe(error)
                if faults.is_outage(error):
                    if reason != self.health.trouble:
                        log.error("cell_waiting", cell=self.node.address, cause=reason)
                    self.health.trouble, outages = reason, outages + 1
                    delay = min(FIRST_BACKOFF * 2 ** min(outages, 10), LONGEST_OUTAGE_BACKOFF)
                else:
                    self.report_crash(error, reason)
                    delay = await self._count_crash(reason)
            await trio.sleep(delay)
            self._advance("retry")
        self._advance("reject")
        self.mailbox.unschedule()
        await self._environment.dispatcher.reject_all(
            self.mailbox,
            Cause.CELL_INACTIVE,
            lambda: not self.holds and (self.failed or not self.node.active),
        )

    def describe(self, error: BaseException) -> str:
        config = self.node.config
        return faults.describe(error, config.params, config.document.get("params"))

    def report_crash(self, error: BaseException, reason: str) -> None:
        log.error("cell_crashed", cell=self.node.address, cause=reason, frames=faults.frames(error))
        self._announce("crashed", cause=reason)

    async def _count_crash(self, reason: str) -> float:
        """Returns how long to wait before the next start."""
        now = trio.current_time()
        forgotten = (
            int((now - self._last_crash) / SECONDS_TO_FORGET_A_CRASH) if self._crashes else 0
        )
        self._crashes, self._last_crash = max(0, self._crashes - forgotten) + 1, now
        self.health.trouble = reason
        if self._crashes <= self.node.config.restart_limit:
            self.restarts += 1
            return min(FIRST_BACKOFF * (1 << min(self._crashes - 1, 16)), LONGEST_BACKOFF)
        self.mailbox.closed = True
        log.error("cell_failed", cell=self.node.address, crashes=self._crashes)
        self._announce("failed", cause=reason)
        mark = partial(graph.mark_failed, cell_id=self.node.id)
        await self._services.journal.write(mark, refusable=False)
        return 0

    async def _run_instance(self, life: _Life) -> None:
        params, db = self.kind.parse(self.node.config.params), None
        async with self._limiter.awake(self) if self._limiter else nullcontext():
            try:
                if self.kind.lifetime is not Lifetime.STATELESS:
                    db = CellDb(partial(self._connect, params), self.db_turn)
                    params = await self._overlaid(params, db)
                context = Context(self._environment, self.node, self.health, db)
                await self._serve(life, self.kind(params, context), context)
            finally:
                if db is not None:
                    await db.aclose(settled=self.mailbox.settled)

    def _connect(self, params: Any) -> apsw.Connection:
        directory = self._services.layout.directory(self.node.address)
        return connect(self.kind, params, directory, durable=self._services.durable)

    async def _overlaid(self, params: Any, db: CellDb) -> Any:
        if not (overlay := await db.overlay()):
            return params
        try:
            return self.kind.with_overlay(self.node.config.params, overlay)
        except Invalid as error:
            log.warning("params_update_ignored", cell=self.node.address, cause=str(error))
            return params

    async def _serve(self, life: _Life, cell: Cell[Any], context: Context) -> None:
        handler = Handler(self._services, self._environment.dispatcher, cell, context)
        trouble = self.health.trouble
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(cell.run)
                self._advance("ready")
                self.has_run = True
                if self.health.trouble is trouble:
                    self.health.trouble = None
                self._announce("awake")
                if self._keyed_by is not self.node:
                    self.mailbox.unschedule()
                self.mailbox.order, self._keyed_by = handler.policies.order, self.node
                workers = Workers(self, handler, self.mailbox, self._services.journal, nursery)
                life.workers = workers
                workers.notify()
                await workers.sleep_when_idle(self._idle_seconds())
            if workers.fault and not life.scope.cancel_called:
                raise workers.fault
        finally:
            life.workers = None
            self._requeue_parked(context)
            if life is self._life:
                self.mailbox.order = None

    def _requeue_parked(self, context: Context) -> None:
        for item in context.parked.values():
            self._environment.dispatcher.mailboxes[item.owner].requeue(item)
        context.parked.clear()

    def _idle_seconds(self) -> float:
        config = self.node.config
        if config.timeout < 0 or self.kind.lifetime is Lifetime.LONG_RUNNING:
            return float("inf")
        if config.timeout > 0:
            return 0
        if config.idle_timeout_ms is None:
            return self._services.settings.idle_timeout_default_ms / 1000
        return config.idle_timeout_ms / 1000

    def _announce(self, state: str, **more: str) -> None:
        self._services.events.publish(Event("cell", {"state": state, **more}, self.node.address))
