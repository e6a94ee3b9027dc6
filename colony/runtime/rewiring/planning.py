"""Running the pure planner on the live colony: the facts that it is told, and its limits.

Planning reads the disk, so it blocks. Hold the rewirer's lock meanwhile.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from attrs import evolve

from colony.model.faults import Faults
from colony.model.json import Json
from colony.model.topology import Topology
from colony.mutation import planner
from colony.mutation.facts import Facts
from colony.mutation.plan import Plan, Refusal
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.offers import OfferRegistry
from colony.runtime.disk.facts import disk_facts
from colony.runtime.disk.past import StoredPast
from colony.runtime.disk.staging import StagingArea, has_disk_ops
from colony.runtime.rewiring import limits, secrecy, verdicts
from colony.runtime.rewiring.verdicts import Origin, Planner
from colony.runtime.supervision.supervisors import Supervisors
from colony.storage.env import read_env
from colony.storage.library import Catalog
from colony.storage.problems import Problems

T = TypeVar("T")


class Planning:
    def __init__(
        self,
        services: Services,
        dispatcher: Dispatcher,
        supervisors: Supervisors,
        offers: OfferRegistry,
        catalog: Callable[[], Catalog],
    ) -> None:
        self._services = services
        self._dispatcher = dispatcher
        self._supervisors = supervisors
        self._offers = offers
        self._catalog = catalog
        self._lent: list[dict[str, bytes]] = []

    @contextmanager
    def lending(self, contents: dict[str, bytes]) -> Iterator[None]:
        """Let plans find these files by digest. They are stored only if a plan needs them."""
        self._lent.append(contents)
        try:
            yield
        finally:
            self._lent = [other for other in self._lent if other is not contents]

    def enforced(self, origin: Origin) -> bool:
        return origin.is_enforced(self._services.settings.gate.mode)

    def bounded(self, make_plan: Planner, document: Json, origin: Origin) -> Planner:
        allowed = limits.OF_AN_AGENT if self.enforced(origin) else limits.USUAL
        return limits.bounded(make_plan, document, allowed)

    def plan(
        self, make_plan: Callable[[Topology, Facts], T], origin: Origin
    ) -> tuple[T | Refusal, Mapping[str, str]]:
        services, cells = self._services, self._supervisors.by_id
        try:
            env = read_env(services.layout, services.options.pass_env)
        except Problems as error:
            return verdicts.refusal(
                "substitution", "schema", "; ".join(map(str, error.problems))
            ), {}
        now, templates = int(services.clock.now()), self._catalog().library()
        facts = evolve(
            disk_facts(
                services.layout, services.settings, services.cell_types, templates, env, now
            ),
            running=lambda cell_id: cell_id in cells and cells[cell_id].status == "Awake",
            past=StoredPast(services.layout, ChainMap(*self._lent)),
            by_operator=origin.author is None,
            failed=lambda cell_id: cell_id in cells and cells[cell_id].failed,
            offers=self._offers.of,
        )
        try:
            return make_plan(self._dispatcher.topology, facts), env
        except Faults as error:  # A template's files are read when the planner first asks.
            return Refusal("template_resolution", error.violations), env

    def planned(self, document: Json, origin: Origin) -> tuple[Plan | Refusal, Mapping[str, str]]:
        """A plan that is not to be applied, and the `.env` that it saw."""
        make_plan = self.bounded(whole_planner(document), document, origin)
        if origin.author:
            make_plan = secrecy.discreet(make_plan, document, applied=False)
        return self.plan(make_plan, origin)

    def dry_run(self, document: Json, origin: Origin) -> Plan | Refusal:
        plan, env = self.planned(document, origin)
        if isinstance(plan, Plan) and has_disk_ops(plan):
            with TemporaryDirectory() as scratch:
                layout, cell_types = self._services.layout, self._services.cell_types
                try:
                    StagingArea(layout, cell_types, env, Path(scratch, "preview")).plan(plan)
                except Faults as error:
                    plan = Refusal("staging", error.violations)
        return plan if isinstance(plan, Plan) else verdicts.without_secrets(plan, document, env)


def whole_planner(document: Json) -> Planner:
    return lambda topology, facts: planner.plan(topology, document, facts)


def entry_planner(manifest: Json, entry: Json, index: int) -> Planner:
    def make_plan(topology: Topology, facts: Facts) -> Plan | Refusal:
        stale = planner.check_version(topology, manifest) if index == 0 else None
        return stale or planner.plan_entry(topology, entry, facts)

    return make_plan
