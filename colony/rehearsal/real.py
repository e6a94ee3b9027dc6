"""Starting a real cell in the copy, and handing it a message."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

import trio
from attrs import evolve

from colony.cell import Cell, CellDb, Delivery, Emission, Lifetime, Replay
from colony.cell.db import connect
from colony.model.node import Node
from colony.model.retry import is_retried, retry_wait_ms
from colony.rehearsal.link import Link, Stop
from colony.runtime.core import faults
from colony.runtime.rehearsing.job import CellPlan
from colony.runtime.supervision.cell_context import Context, Environment, Health


class Waits(Exception):
    """The cell has parked the message until something comes that no recording holds."""


class RealCell:
    """It starts at its first use, and runs as long as the copy. A fault of its own is `Stop`."""

    def __init__(
        self, environment: Environment, link: Link, version: str, node: Node, cell_plan: CellPlan
    ) -> None:
        self._environment = environment
        self._ask = partial(link.ask, "params", version=version, cell=node.id)
        self._node = node
        self._cell_plan = cell_plan
        self._asked = False
        self._ready = trio.Event()

    async def started(self) -> Cell[Any]:
        if not self._asked:
            self._asked = True
            self._environment.services.tasks.spawn(self._live)
        if not self._ready.is_set():
            await self._ready.wait()
        return self._cell

    async def handle(
        self, delivery: Delivery, may_retry: Callable[[], bool] | None
    ) -> Sequence[Emission]:
        """Tries again as the cell's type would have it, if `may_retry` agrees. Raises `Waits`."""
        cell = await self.started()
        while True:
            async with self._room:
                said = await cell.handle(delivery)
            if delivery in self._context.parking:
                raise Waits
            error = next((hop for hop, _, _ in said if hop.get("error_code")), None)
            policy = cell.retry_for(delivery) if error else None
            repeatable = bool(policy) and cell.replay_for(delivery) is Replay.REPEAT
            if not (
                error
                and policy
                and is_retried(policy, error, delivery.attempt, repeatable=repeatable)
            ):
                return said
            if may_retry and not may_retry():
                return said
            await trio.sleep(retry_wait_ms(policy, error, delivery.attempt, random.random()) / 1000)
            delivery.attempt += 1

    async def _live(self) -> None:
        lent = await self._ask()
        if "fault" in lent:
            raise Stop(f"{self._node.address} cannot run: {lent['fault']}")
        config = evolve(
            self._node.config, params=lent["params"], document={"params": lent["written"]}
        )
        try:
            await self._run(evolve(self._node, config=config))
        except Exception as error:
            cause = faults.describe(error, lent["params"], lent["written"])
            raise Stop(f"{self._node.address}: {cause.removeprefix('Invalid: ')}") from None

    async def _run(self, node: Node) -> None:
        environment, db = self._environment, None
        kind: type[Cell[Any]] = resolve_name(self._cell_plan.kind)
        params = kind.parse(node.config.params)
        directory = environment.services.layout.directory(node.address)
        if offers := await kind.prepare(params, directory, environment.services.children):
            environment.offers.learn(node.id, offers)
            environment.dispatcher.route_by(environment.dispatcher.topology)
        try:
            if kind.lifetime is not Lifetime.STATELESS:
                db = CellDb(partial(connect, kind, params, directory), trio.CapacityLimiter(1))
                if overlay := await db.overlay():
                    params = kind.with_overlay(node.config.params, overlay)
            self._context = Context(environment, node, Health(), db)
            self._cell = kind(params, self._context)
            async with trio.open_nursery() as nursery:
                await nursery.start(self._cell.run)
                self._room = trio.Semaphore(self._cell.concurrency)
                self._ready.set()
                await trio.sleep_forever()
        finally:
            if db is not None:
                await db.aclose(settled=False)
