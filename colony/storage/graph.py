"""The rows of `registry`, `hive_scopes` and `edges`, to and from their values."""

from collections.abc import Collection, Iterable
from typing import Any

import apsw
import orjson
from attrs import field, frozen

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.edge_spec import parse_modifier
from colony.model.faults import Faults
from colony.model.json import dumps
from colony.model.node import HIVE, Node
from colony.storage.problems import Problem

DATABASE = "colony.db"


@frozen
class StoredNode:
    """What the database knows of a node. A hive entered by hand has no id and no status yet."""

    path: str  # as stored, which after a hand edit may not be in normal form
    id: str | None
    type: str
    status: str | None
    dormant: bool
    created_at: int


@frozen
class StoredGraph:
    nodes: dict[Address, StoredNode] = field(factory=dict)
    edges: list[Edge] = field(factory=list)
    version: int = 0

    @property
    def booted(self) -> bool:
        """Whether the database, and no longer the tree, says what the topology is."""
        hives = (standing.type == HIVE for standing in self.nodes.values())
        return bool(self.edges) or ROOT in self.nodes or any(hives)


def read_graph(connection: apsw.Connection, problems: list[Problem]) -> StoredGraph:
    """A row that a hand edit has spoilt is reported in `problems`."""
    nodes: dict[Address, StoredNode] = {}
    owners: dict[str, str] = {}
    rows: Any = connection.execute(
        "SELECT 'registry', path, cell_id, cell_type, status, dormant, created_at FROM registry"
        " UNION ALL SELECT 'hive_scopes', path, hive_id, 'hive',"
        " CASE WHEN active THEN 'active' WHEN NOT active THEN 'inactive' END, dormant, created_at"
        " FROM hive_scopes"
    )
    for table, path, node_id, kind, status, dormant, created_at in rows:
        address, place = ROOT.resolve(str(path)), f"{table} row {path}"
        if address in nodes:
            problems.append(Problem(DATABASE, place, "another row has the same path"))
        elif node_id and owners.setdefault(node_id, path) != path:
            problems.append(Problem(DATABASE, place, f"has the same id as {owners[node_id]}"))
        elif status not in (None, "active", "inactive", "failed"):
            problems.append(Problem(DATABASE, place, "status must be active, inactive or failed"))
        created_at = created_at if isinstance(created_at, int) else 0
        nodes[address] = StoredNode(path, node_id, kind, status, bool(dormant), created_at)
    version = connection.execute(
        "SELECT max(graph_version) FROM mutation_log WHERE graph_version IS NOT NULL"
    ).get
    return StoredGraph(nodes, _read_edges(connection, problems), version or 0)


def _read_edges(connection: apsw.Connection, problems: list[Problem]) -> list[Edge]:
    edges = []
    rows: Any = connection.execute(
        "SELECT id, from_path, to_path, condition, modifier, is_default, lane, is_call, delay_ms"
        " FROM edges ORDER BY rowid"
    )
    for edge_id, source, target, condition, stored, default, lane, call, delay_ms in rows:
        try:
            modifier = parse_modifier(orjson.loads(stored)) if stored else None
        except (Faults, orjson.JSONDecodeError) as error:
            problems.append(Problem(DATABASE, f"edges row {edge_id}", f"modifier: {error}"))
            continue
        source, target = ROOT.resolve(source), ROOT.resolve(target)
        terms = (bool(default), lane, bool(call), delay_ms)
        edges.append(Edge(edge_id, source, target, condition or None, modifier, *terms))
    return edges


def delete_nodes(connection: apsw.Connection, paths: Iterable[str]) -> None:
    rows = [(path,) for path in paths]
    connection.executemany("DELETE FROM registry WHERE path = ?", rows)
    connection.executemany("DELETE FROM hive_scopes WHERE path = ?", rows)


def put_nodes(
    connection: apsw.Connection, nodes: Collection[Node], now: int, failed: Collection[str] = ()
) -> None:
    """`failed` holds the ids of the cells that are to keep that status."""
    delete_nodes(connection, (node.address for node in nodes))
    connection.executemany(
        "INSERT INTO hive_scopes (path, created_at, hive_id, active, dormant)"
        " VALUES (?, ?, ?, ?, ?)",
        [(n.address, n.created_at, n.id, n.active, n.dormant) for n in nodes if n.is_hive],
    )
    connection.executemany(
        "INSERT INTO registry (path, cell_id, cell_type, status, created_at, updated_at, dormant,"
        " template, template_version, instantiated_at, template_chain)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [_registry_row(node, now, node.id in failed) for node in nodes if not node.is_hive],
    )


def _registry_row(node: Node, now: int, failed: bool) -> tuple[Any, ...]:
    status = "inactive" if not node.active else "failed" if failed else "active"
    row = (node.address, node.id, node.type, status, node.created_at, now, node.dormant)
    if made := node.config.provenance:
        return (*row, made.template, made.version, made.instantiated_at, dumps(made.chain))
    return (*row, None, None, None, None)


def failed_among(connection: apsw.Connection, nodes: Iterable[Node]) -> set[str]:
    find = "SELECT 1 FROM registry WHERE cell_id = ? AND status = 'failed' LIMIT 1"
    return {node.id for node in nodes if connection.execute(find, (node.id,)).get}


def mark_failed(connection: apsw.Connection, cell_id: str) -> None:
    connection.execute("UPDATE registry SET status = 'failed' WHERE cell_id = ?", (cell_id,))


def revive(connection: apsw.Connection, cell_ids: Iterable[str]) -> None:
    connection.executemany(
        "UPDATE registry SET status = 'active' WHERE cell_id = ? AND status = 'failed'",
        [(cell_id,) for cell_id in cell_ids],
    )


def delete_edges(connection: apsw.Connection, edges: Iterable[Edge]) -> None:
    connection.executemany("DELETE FROM edges WHERE id = ?", [(edge.id,) for edge in edges])


def insert_edges(connection: apsw.Connection, edges: Iterable[Edge], now: int) -> None:
    connection.executemany(
        "INSERT INTO edges (id, from_path, to_path, created_at, condition, modifier, is_default,"
        " lane, is_call, delay_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (
                e.id,
                e.source,
                e.target,
                now,
                e.condition,
                _stored_modifier(e),
                e.default,
                e.lane,
                e.call,
                e.delay_ms,
            )
            for e in edges
        ],
    )


def _stored_modifier(edge: Edge) -> str | None:
    return dumps(edge.modifier.to_json()) if edge.modifier else None
