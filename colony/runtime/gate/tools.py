"""The kernel's eight tools in the daemon. Every method blocks.

What callers propose and report through them goes to a kernel of its own, in `kernel.db`, which
only advises. They can read the gate's trust, and never write to them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress

from colony.kernel import ColonyKernel, ColonyKernelConfig, ResourceBudget, Tools
from colony.kernel.pruning import Registry
from colony.kernel.tool_catalog import CATALOG, LEGACY_PREFIX
from colony.kernel.values import PruningCandidate, SignalType, to_json
from colony.model.json import Json
from colony.model.message import Role
from colony.model.topology import Topology
from colony.runtime.core.clock import DAY
from colony.runtime.core.faults import Forbidden, NotFound
from colony.runtime.core.services import Services
from colony.runtime.gate.trust_store import TICK_SECONDS, TrustStore
from colony.storage import usage
from colony.storage.database import open_reader
from colony.storage.reading import bounded

_PRUNING = "colony_pruning_report"


class Adviser(ColonyKernel):
    def __init__(self, services: Services, topology: Callable[[], Topology]) -> None:
        config = ColonyKernelConfig(services.layout.root / "kernel.db", budget=ResourceBudget())
        super().__init__(config, clock=services.clock.now)
        if services.settings.durability == "full":
            self._db.run("PRAGMA synchronous=FULL")
        self._services = services
        self._topology = topology
        self._tools = Tools(self, readable_root=services.layout.main)

    def answer(
        self, store: TrustStore, tool: str, args: Json, role: Role, caller: str | None
    ) -> Json:
        """The tool's result. Raises `NotFound` or `Forbidden`."""
        tool = tool.removeprefix(LEGACY_PREFIX)
        if tool not in CATALOG:
            raise NotFound(f"the tools are {', '.join(CATALOG)}")
        if problem := _forbidden(tool, args, role, caller):
            raise Forbidden(problem)
        with self._transaction():
            self._state.tick_to_clock(TICK_SECONDS)
        result = self._tools.call(tool, args)
        if isinstance(result, dict) and "error" in result:
            return result
        with store.kernel.db.transaction():
            return _with_observed(store, tool, args, result)

    def pruning_report(self, module_registry: Registry | None = None) -> list[PruningCandidate]:
        return super().pruning_report(
            module_registry or _use_of_cells(self._services, self._topology())
        )


def _forbidden(tool: str, args: Json, role: Role, caller: str | None) -> str | None:
    if role is Role.OPERATOR or CATALOG[tool].read_only or tool == _PRUNING:
        return None
    if role is Role.READER or tool == "colony_tick":
        return f"the role {role} may not use {tool}"
    if isinstance(args, dict) and args.get("agent_id", caller) != caller:
        return f"this token speaks for the agent '{caller}' only"
    return None


def _with_observed(store: TrustStore, tool: str, args: Json, result: Json) -> Json:
    state = store.kernel.state
    match tool:
        case "colony_agent_profile" if args["agent_id"] in store.agents:
            profile = to_json(state.memory.get_profile(args["agent_id"]))
            return profile | {"source": "observed", "reported": result}
        case "colony_agent_profile":
            return result | {"source": "reported"}
        case "colony_status" | "colony_tick":
            return result | {"observed": state.status()}
        case "colony_pheromone_query":
            with suppress(ValueError):
                kind = SignalType(args["signal_type"].lower())
                if trace := state.field.trace(args["location"], kind):
                    return [to_json(trace) | {"observed": True}, *result]
    return result


def _use_of_cells(services: Services, topology: Topology) -> Registry:
    """How often each cell has received or sent a message, by the log. Raises `TooCostly`."""
    calls, last_used = defaultdict[str, int](int), defaultdict[str, float](float)
    with closing(open_reader(services.layout.database)) as connection, bounded(connection):
        for target, source, count, last in usage.arrivals(connection):
            for path in (target, source):
                calls[path] += count
                last_used[path] = max(last_used[path], last)
    days = services.settings.retention_days
    trimmed = 0 if days is None else services.clock.now() - days * DAY
    return {
        cell.address: {
            "call_count": calls[cell.address],
            # A cell that is older than the log may have been used just before the log begins.
            "last_used": last_used[cell.address] or (trimmed if cell.created_at < trimmed else 0),
        }
        for cell in topology.cells()
    }
