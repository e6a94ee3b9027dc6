"""The topology together with the state of its cells. No param is ever shown."""

from __future__ import annotations

from itertools import islice

from attrs import frozen

from colony.cell import Lifetime
from colony.model.address import ROOT
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.offers import Offers, Tool
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.delivery.outlet import Outlet
from colony.runtime.supervision.supervisors import Supervisors


@frozen
class StatusReport:
    _services: Services
    _dispatcher: Dispatcher
    _supervisors: Supervisors
    _outlet: Outlet

    def graph(self, path: str) -> JsonObject:
        topology, scope = self._dispatcher.topology, ROOT.resolve(path)
        nodes, paused = list(topology.subtree(scope)), set(self._supervisors.paused)
        return {
            "scope": scope,
            "graph_version": topology.version,
            "nodes": [
                self._cell(node) | _place(node) | self._offers(node)
                for node in nodes
                if not node.is_hive
            ],
            "hives": [
                {
                    "path": node.address,
                    "active": node.active,
                    "sealed": node.config.boundary.sealed,
                    "paused": not paused.isdisjoint((node.address, *node.address.ancestors())),
                    **_place(node),
                    **self._offers(node),
                }
                for node in nodes
                if node.is_hive
            ],
            "edges": [
                edge.to_json()
                for edge in topology.edges()
                if scope.contains(edge.source) and scope.contains(edge.target)
            ],
        }

    def registry(self, query: JsonObject) -> list[JsonObject]:
        path = None if query["path"] is None else ROOT.resolve(query["path"])
        rows = (
            self._cell(node)
            for node in self._dispatcher.topology.cells()
            if path in (None, node.address)
            and node.address.startswith(query["path_prefix"] or "")
            and query["type"] in (None, node.type)
        )
        return list(
            islice((r for r in rows if query["active"] in (None, r["active"])), query["limit"])
        )

    def health(self) -> JsonObject:
        now, fault = self._services.clock.now(), self._services.journal.fault
        cells = [
            self._supervisors.of(node) for node in self._dispatcher.topology.cells() if node.active
        ]
        liveness = {
            cell.node.address: cell.health.last_success
            and max(0, int(now - cell.health.last_success))
            for cell in cells
            if cell.kind.lifetime is Lifetime.LONG_RUNNING
        }
        trouble = [
            {"path": cell.node.address, "failed": cell.failed, "cause": cell.health.trouble}
            for cell in cells
            if cell.failed or cell.health.trouble
        ]
        if self._outlet.trouble:
            trouble.append({"path": "/", "failed": False, "cause": self._outlet.trouble})
        return {
            "status": "ok",
            "healthy": not (trouble or fault or self._services.tasks.draining),
            "io_liveness": [
                {"path": p, "last_success_secs": s} for p, s in sorted(liveness.items())
            ],
            "trouble": trouble,
            "progress": [
                {"path": cell.node.address, "text": cell.health.progress}
                for cell in cells
                if cell.health.progress
            ],
            "journal_fault": fault,
            "draining": self._services.tasks.draining,
        }

    def offers(self, node: Node) -> Offers:
        """Of a hive: all that its edges lead to inside it, under whatever conditions."""
        router = self._dispatcher.router
        if not node.is_hive:
            return router.offers_of(node)
        behind = [provider.offers for provider in router.offers.providers(node.address)]
        tools: dict[str, Tool] = {}
        for tool in (tool for offers in behind for tool in offers.tools):
            tools.setdefault(tool.name, tool)
        return Offers(
            tools=tuple(tools.values()),
            model=any(offers.model for offers in behind),
            embeddings=any(offers.embeddings for offers in behind),
            known=all(offers.known for offers in behind),
        )

    def _offers(self, node: Node) -> JsonObject:
        offers = self.offers(node)
        return {"offers": offers.to_json() | {"known": offers.known}}

    def _cell(self, node: Node) -> JsonObject:
        cell = self._supervisors.of(node)
        return {
            "path": node.address,
            "cell_id": node.id,
            "cell_type": node.type,
            "lifecycle_status": cell.status,
            "active": node.active and not cell.failed,
            "failed": cell.failed,
            "failing": cell.health.last_failed or bool(cell.health.trouble),
            "paused": cell.paused,
            "queued": cell.mailbox.depth,
            "restarts": cell.restarts,
        }


def _place(node: Node) -> JsonObject:
    origin = node.config.provenance
    return {
        "id": node.id,
        "parked": node.address.parked,
        "template": origin and origin.template,
        "template_version": origin and origin.version,
    }
