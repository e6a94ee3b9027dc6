"""A topology and its facts as plain values, for testing the planner without a disk."""

import json

from colony.model.address import Address
from colony.model.config import graph_edges, parse_config
from colony.model.ids import new_id
from colony.model.node import Node
from colony.model.powers import Declaration
from colony.model.template import Library, Template
from colony.model.topology import Topology
from colony.mutation.audit import first_activity
from colony.mutation.facts import Facts, Folder
from colony.mutation.plan import Plan, Refusal
from colony.mutation.planner import plan
from colony.mutation.undo import plan_undo
from colony.runtime.core.cell_types import CellTypes, declaration
from tests.support.trees import cell, hive

ENV = {"TOKEN": "s3cret-value"}
PLAIN = cell("plain", {"size": 1})


def files(name, nodes, version="1.0.0", extra=None, **manifest):
    documents = {f"{path}/config.json".lstrip("/"): config for path, config in nodes.items()}
    documents["template.json"] = {"name": name, "version": version, **manifest}
    return {path: json.dumps(document) for path, document in documents.items()} | (extra or {})


def template(*args, **keys):
    return Template.parse(new_id(), {p: text.encode() for p, text in files(*args, **keys).items()})


def ref(reference, **keys):
    return {"cell": {"type": "ref", "template": reference}, **keys}


def match(name, new=None, **keys):
    return {"match": {"name": name}, **({} if new is None else {"with": new}), **keys}


def cut(source, target, **terms):
    return {"match": {"from": source, "to": target, **terms}}


def node(name, reference="plain", **keys):
    return {"name": name, "template": reference, **keys}


def lane(route, **keys):
    return {"route": route, "because": f"of {route}", **keys}


def states(route):
    return {"set_hop": {"route": f"'{route}'"}}


def on(route):
    return f"has(hop.route) && hop.route == '{route}'"


def _check_params(subject):
    return "size: must not be negative" if subject.config.params.get("size") == -1 else None


def declared(subject):
    if subject.type == "plain":
        return Declaration(powers=(), harmless=frozenset({"size"}))
    return declaration(CellTypes(), subject)


class World:
    def __init__(self, tree, *templates, loose=None):
        nodes = [
            Node(Address(address), new_id(), parse_config(document, ENV))
            for address, document in ({"/": hive()} | tree).items()
        ]
        edges = [spec.at(n.address, new_id()) for n in nodes for spec in graph_edges(n.config)]
        self.topology = first_activity(Topology().changed(put=nodes, add_edges=edges))
        self.library = Library([template("plain", {"": PLAIN}), *templates])
        self.loose, self.running, self.failed, self.tools = loose or {}, set(), set(), {}
        self.types = {"plain", *CellTypes()}
        self.history = []

    def __getitem__(self, address):
        return self.topology.nodes[address]

    def _folder(self, address):
        if address in self.topology.nodes:
            return Folder(self[address].config.document, self[address].type == "store")
        if address in self.loose:
            return Folder(self.loose[address])
        return Folder() if next(self.topology.subtree(address), None) else None

    @property
    def facts(self):
        return Facts(
            library=self.library,
            env=ENV,
            now=1_700_000_000,
            new_id=new_id,
            cell_types=self.types,
            folder=self._folder,
            check_params=_check_params,
            declaration=declared,
            running=self.running.__contains__,
            failed=self.failed.__contains__,
            tools=lambda model: self.tools.get(model.address),
        )

    def submit(self, document):
        return plan(self.topology, document, self.facts)

    def plan(self, scope="/", ctx=None, **diff):
        return self.submit({"scope": scope, "ctx": ctx or {}, "diff": diff})

    def refuse(self, **keys):
        refused = self.plan(**keys)
        assert isinstance(refused, Refusal)
        return refused

    def commit(self, planned):
        assert isinstance(planned, Plan), planned.details
        self.topology = planned.topology
        self.history.insert(0, (f"m{planned.topology.version}", planned))
        for new in planned.templates:
            self.library = self.library.with_added(new.template)
        return planned

    def apply(self, **keys):
        return self.commit(self.plan(**keys))

    def undo(self, planned):
        later = [
            (name, other.inverse)
            for name, other in self.history
            if other.topology.version > planned.topology.version
        ]
        return plan_undo(self.topology, json.loads(json.dumps(planned.inverse)), self.facts, later)

    @property
    def edges(self):
        return sorted((edge.source, edge.target) for edge in self.topology.edges())

    @property
    def inactive(self):
        return {address for address, found in self.topology.nodes.items() if not found.active}
