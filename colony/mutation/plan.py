"""What a mutation would do, as a value. Applying it is the shell's job; preview just shows it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field, frozen

from colony.model.address import ROOT, Address
from colony.model.edge import Edge
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.model.powers import PowerKind
from colony.model.template import Template
from colony.model.topology import Topology
from colony.model.violation import Violation
from colony.mutation.facts import Key

# The old and the new content of each file, by name. None stands for no file.
Contents: TypeAlias = Mapping[str, tuple[bytes | None, bytes | None]]

_MOST_NAMED, _LONGEST_SUMMARY = 3, 500


@frozen
class Refusal:
    """Every violation of the first stage that failed. Pointers lead into the submitted body."""

    stage: str
    violations: tuple[Violation, ...]  # never empty
    entry: int | None = None  # in a manifest: the index of the refused entry, from 0

    @property
    def code(self) -> str:
        return self.violations[0].code

    @property
    def details(self) -> str:
        return "\n".join(
            f"{self.stage}/{found.code} {_place(found.pointer)}: {found.message}"
            for found in self.violations
        )

    def to_json(self) -> JsonObject:
        return {
            "error_code": self.code,
            "details": self.details,
            "violations": [
                {"code": found.code, "pointer": found.pointer, "message": found.message}
                for found in self.violations
            ],
        }


def _place(pointer: str) -> str:
    """`/diff/add_edges/1/to` as people write it: `add_edges[1].to`."""
    steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
    if steps[:1] in (["diff"], ["files"]) and len(steps) > 1:
        del steps[0]
    return "".join(f"[{s}]" if s.isdigit() else f".{s}" for s in steps).lstrip(".") or "body"


@frozen
class Build:
    """Make the folder of one new node, and any missing parent folders.

    Nothing stands at `address` when this step is reached. A child node has a `Build` of its own,
    later in the list. A cell's `cell.db` is built from the `seed/` among `files`.
    """

    node: Node  # as born: a later `Rename` of the same plan may move it
    files: Mapping[str, bytes] = field(repr=False)  # by relative path; `config.json` included
    pointer: str = ""  # the entry of the diff to blame if a seed is bad
    into_folder: bool = False  # a folder that is no node does stand there, and its files stay

    @property
    def address(self) -> Address:
        return self.node.address


@frozen
class Rename:
    """Move a folder with all below it. `target` is free and its parent folder exists."""

    source: Address
    target: Address


@frozen
class Rewrite:
    """Replace the `config.json` of a standing folder. Env tokens are unresolved."""

    address: Address
    document: JsonObject = field(repr=False)
    files: Mapping[str, bytes | None] = field(factory=dict, repr=False)  # beside it; None deletes


# Each step names addresses as they are once the steps before it are done.
Step: TypeAlias = Build | Rename | Rewrite


@frozen
class NewTemplate:
    """Write `files` to `<local>/<folder>/` and enter `template` in the library."""

    folder: str
    files: Mapping[str, str] = field(repr=False)
    template: Template = field(repr=False)


@frozen
class SeedRows:
    """Insert once the steps are done, skipping a row that one already matches on its columns."""

    cell_id: str
    address: Address  # in the next topology
    table: str
    columns: Mapping[str, str]  # as declared: name to "text", "int" or "json"
    rows: tuple[JsonObject, ...] = field(repr=False)
    pointer: str = ""


@frozen
class SourceChange:
    """What a deploy, or the undo of one, changes outside the tree."""

    files: Mapping[str, bytes | None] = field(repr=False)  # by path in the root; None deletes
    recorded: Mapping[Key, str | None] = field(repr=False)  # rows of `deployed`; None deletes
    report: JsonObject | None = field(default=None, repr=False)  # of a deploy, as on the wire


@frozen
class PlanWarning:
    code: str
    message: str


@frozen
class Widening:
    """A capability that a node gains, or a change that is not known to give it none."""

    address: Address
    kind: PowerKind | Literal["unsealed", "drain", "approval", "param", "undeclared"]
    detail: str


@frozen(kw_only=True)
class Plan:
    """`topology` is the old one after `nodes_dropped`, `nodes_put` and the two edge lists."""

    topology: Topology = field(repr=False)  # its version already counts this commit
    scope: Address = ROOT

    # For colony.db. Drop, then put: a moved node is dropped at its old address and put at its
    # new one under the same id. Hives are among them. An edge that changes is removed and added.
    nodes_dropped: tuple[Node, ...] = ()
    nodes_put: tuple[Node, ...] = ()
    edges_removed: tuple[Edge, ...] = ()
    edges_added: tuple[Edge, ...] = ()

    # For the disk, in this order.
    steps: tuple[Step, ...] = ()
    trash: tuple[Address, ...] = ()  # folders to move to `.trash/`; only a prune has any
    templates: tuple[NewTemplate, ...] = ()
    seed_rows: tuple[SeedRows, ...] = ()
    templates_used: tuple[Template, ...] = field(default=(), repr=False)  # want a kept copy
    source: SourceChange | None = None
    contents: Mapping[str, bytes] = field(factory=dict, repr=False)  # for `sources/`, by digest

    # For running cells, by cell id.
    # Must have no handler running and no open `cell.db` from before the commit until the switch:
    # it was active, and now goes inactive, moves or gets new params.
    stop: frozenset[str] = frozenset()
    # Active afterwards, and new, newly active, revived or in `stop`: give it a fresh task.
    start: frozenset[str] = frozenset()
    revive: frozenset[str] = frozenset()  # failed cells that were addressed: reset the count
    forward: Mapping[str, str] = field(factory=dict)  # whose queued mail goes to whom

    # For people, and for the gate.
    nodes_added: tuple[Address, ...] = ()
    moved: tuple[tuple[Address, Address], ...] = ()  # each node that changes its address
    retuned: Mapping[Address, tuple[str, ...]] = field(factory=dict)  # the params that change
    edits: tuple[JsonObject, ...] = field(default=(), repr=False)  # their values; see `edits.py`
    activated: tuple[Address, ...] = ()  # standing nodes only, at their new addresses
    deactivated: tuple[Address, ...] = ()
    changes: tuple[JsonObject, ...] = ()  # the verdicts of `replace_nodes`, as on the wire
    warnings: tuple[PlanWarning, ...] = ()
    widenings: tuple[Widening, ...] = ()
    irreversible: tuple[str, ...] = ()  # what an undo of this plan would leave in place

    # Store it with the commit and hand it to `plan_undo`. It holds no value from `.env`, beyond
    # what the diff had written into an edge.
    inverse: JsonObject = field(factory=dict, repr=False)
    not_undone: tuple[str, ...] = ()  # in the plan of an undo: what stays

    @property
    def touched(self) -> frozenset[Address]:
        """Every address at which something changes, other than by a ripple of activity."""
        edges = (*self.edges_added, *self.edges_removed)
        return frozenset(
            (
                *(end for edge in edges for end in (edge.source, edge.target)),
                *(end for move in self.moved for end in move),
                *self.nodes_added,
                *self.retuned,
                *self.trash,
                *(seed.address for seed in self.seed_rows),
            )
        )

    @property
    def root_files(self) -> Mapping[str, bytes | None]:
        return self.source.files if self.source else {}

    @property
    def is_empty_deploy(self) -> bool:
        changes = (self.steps, self.nodes_put, self.edges_added, self.edges_removed)
        return bool(self.source and self.source.report) and not (self.root_files or any(changes))

    def deploy_json(self) -> JsonObject:
        """The member that the plan and the verdict of a deploy have."""
        report = self.source and self.source.report
        return {"deploy": report | {"commits": not self.is_empty_deploy}} if report else {}

    @property
    def summary(self) -> str:
        """One line, for the history."""
        replaced = {edge.key[:2] for edge in self.edges_added}
        replaced &= {edge.key[:2] for edge in self.edges_removed}
        moved = {end for move in self.moved for end in move}
        inner = {*self.nodes_added, *moved}

        def wires(edges: tuple[Edge, ...]) -> list[str]:
            ends = dict.fromkeys(edge.key[:2] for edge in edges)
            own = (e for e in ends if e not in replaced and not inner.issuperset(e))
            return [f"{source} → {target}" for source, target in own]

        tops = [(old, new) for old, new in self.moved if old.parent not in moved]
        tuned = (f"{', '.join(keys) or 'files'} of {at}" for at, keys in self.retuned.items())
        deeds = {
            "add": [str(at) for at in self.nodes_added if at.parent not in inner],
            "change": [*tuned, *self.root_files, *(f"{a} → {b}" for a, b in sorted(replaced))],
            "move": [f"{old} to {new}" for old, new in tops if not new.parked],
            "park": [str(old) for old, new in tops if new.parked],
            "connect": wires(self.edges_added),
            "disconnect": wires(self.edges_removed),
            "seed": [f"{seed.table} of {seed.address}" for seed in self.seed_rows],
            "add the template": [new.folder for new in self.templates],
            "prune": list(map(str, self.trash)),
            "switch on": [str(at) for at in self.activated if at not in moved],
            "switch off": [str(at) for at in self.deactivated if at not in moved],
        }
        said = "; ".join(f"{verb} {_some(things)}" for verb, things in deeds.items() if things)
        return (said[:1].upper() + said[1:])[:_LONGEST_SUMMARY] or "No change"

    def to_json(self) -> JsonObject:
        """The preview. `graph_version` is the one planned against, for `if_graph_version`."""
        deploy = self.deploy_json()
        return {
            "outcome": "valid",
            "graph_version": self.topology.version - 1,
            "nodes_added": list(self.nodes_added),
            "types_added": {str(p): self.topology.nodes[p].type for p in self.nodes_added},
            "nodes_moved": [{"from": old, "to": new} for old, new in self.moved],
            "nodes_retuned": [
                {"path": path, "params": list(keys)} for path, keys in self.retuned.items()
            ],
            "edits": [] if deploy else list(self.edits),
            "edges_added": [edge.to_json() for edge in self.edges_added],
            "edges_removed": [edge.to_json() for edge in self.edges_removed],
            "activated": list(self.activated),
            "deactivated": list(self.deactivated),
            "templates_added": [new.folder for new in self.templates],
            "rows_seeded": [
                {"path": seed.address, "table": seed.table, "rows": len(seed.rows)}
                for seed in self.seed_rows
            ],
            "changes": list(self.changes),
            "warnings": [{"code": w.code, "message": w.message} for w in self.warnings],
            "irreversible": list(self.irreversible),
            **deploy,
        }


def _some(things: list[str]) -> str:
    rest = f" and {len(things) - _MOST_NAMED} more" if len(things) > _MOST_NAMED else ""
    return ", ".join(things[:_MOST_NAMED]) + rest
