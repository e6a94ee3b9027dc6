"""Projects as bundles, a colony that has been given one, and the two laws of export."""

import json
from contextlib import asynccontextmanager

from colony.model.bundle import Bundle
from colony.mutation.activity import is_connected
from colony.runtime.disk.past import StoredPast
from tests.support.colony import boot
from tests.support.trees import hive, write_tree


def bundle(nodes, files=None, commit=None):
    """`nodes` maps addresses to configs, and `files` maps other paths to text, bytes or JSON."""
    given = {f"main{a.rstrip('/')}/config.json": c for a, c in ({"/": hive()} | nodes).items()}
    given |= files or {}
    as_text = {p: json.dumps(c, indent=2) if isinstance(c, dict) else c for p, c in given.items()}
    return Bundle({p: c.encode() if isinstance(c, str) else c for p, c in as_text.items()}, commit)


async def deploy(colony, source, expected="committed", **keys):
    verdict = (await colony.runtime.deploys.deploy(source, **keys)).document["mutation"]
    assert verdict["outcome"] == expected, verdict.get("details", verdict)
    return verdict


async def undo(colony, verdict, expected="committed"):
    undone = (await colony.runtime.rewirer.undo(verdict["id"])).document["mutation"]
    assert undone["outcome"] == expected, undone
    return undone


@asynccontextmanager
async def deployed(root, source, env=None, settings=None, **options):
    """An empty root, as `serve` makes it, after its first deploy."""
    async with boot(write_tree(root, {}, settings, env), **options) as colony:
        verdict = await colony.runtime.deploys.deploy(source)
        assert verdict.outcome != "rejected", verdict.document["mutation"]["details"]
        yield colony


def graph_of(colony):
    """All that two colonies with one source share. It does not go by what a deploy compares."""
    topology, layout = colony.runtime.topology, colony.runtime.services.layout
    past, nodes = StoredPast(layout, {}), {}
    for address, node in topology.nodes.items():
        config = node.config
        if address.parked or (node.dormant and (address, "off", "") in past.deployed()):
            continue
        params = {k: v for k, v in config.params.items() if not (node.is_hive and k == "graph")}
        names = [name for name in past.files(address, ()) if not name.startswith("seed/")]
        texts = (config.params.get("script_inline"), config.params.get("instructions"))
        files = {name: past.file(address, name) for name in names}
        nodes[address] = {
            "config": (config.type, params, config.contract, config.approve, config.order_by),
            "made from": config.provenance and config.provenance.chain,
            "active": is_connected(topology, node) and node.active,
            "dormant": node.dormant and not node.is_hive,
            "files": {n: c for n, c in files.items() if c.decode(errors="replace") not in texts},
        }
    edges = {(e.key, e.lane) for e in topology.edges() if not (e.source.parked or e.target.parked)}
    own = colony.runtime.rewirer.catalog.library().own
    return nodes, edges, {template.reference: dict(template.files) for template in own}


async def exported(colony):
    return Bundle((await colony.runtime.deploys.export()).files)


async def check_laws(colony, empty, env=None, **options):
    """An export changes nothing where it came from, and gives the same graph in `empty`."""
    source, version = await exported(colony), colony.runtime.topology.version
    verdict = await deploy(colony, source, "unchanged")
    assert verdict["deploy"]["drift"] == []
    assert colony.runtime.topology.version == version
    assert (await exported(colony)).files == source.files
    async with deployed(empty, source, env, **options) as clone:
        assert graph_of(clone) == graph_of(colony)
        assert (await exported(clone)).files == source.files
    return source
