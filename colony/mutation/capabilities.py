"""What a plan lets the colony do that it could not do before. No value of a param is told."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from colony.model.edge import Edge
from colony.model.json import Json, dumps_sorted
from colony.model.node import FILES_DIGEST, Node
from colony.model.substitution import env_tokens
from colony.mutation.blueprint import block
from colony.mutation.change import Change
from colony.mutation.graph import between
from colony.mutation.plan import Plan, Widening

RUNS_COMMANDS = ("bash", "harness")
_STARTS_PROCESSES = ("bash", "code", "harness", "mcp", "subcolony")
_NETWORKED = ("chat", "llm", "proxy", "voice", "web", "web_fetch", "web_search")
# The params that say what a process runs, and with whom a cell talks.
_PROGRAM = ("script_inline", "script_path", "command", "args", "env", "root", "file", "source")
_PEERS = ("base_url", "url", "endpoint", "provider", "platform", "mount", "bind", "host", "port")
_VISITORS = ("public", "keys", "allow_origins")


class _Capability(NamedTuple):
    kind: Literal["sandbox", "shell", "network", "files", "secret"]
    detail: str
    extent: str = ""  # compared, never shown


def widenings(
    plan: Plan, changes: Sequence[Change], successors: Sequence[tuple[Node, Node]]
) -> Iterator[Widening]:
    before = changes[0].before
    earlier = {node.id: node for node in plan.nodes_dropped}
    earlier.update((heir.id, node) for node, heir in successors if node.active)
    for node in plan.nodes_put:
        old = earlier.get(node.id) or before.nodes.get(node.address)
        if node.is_hive:
            yield from _loosened(old, node) if old else ()
        # A cell that was switched off could do nothing, and a new one is judged however it starts.
        elif node.active or old is None or old.config is not node.config:
            had = set(_capabilities(old)) if old and (old.active or not node.active) else set()
            if old and not changes[0].draft.facts.by_operator and _files(old) != _files(node):
                had = set()  # Any file beside its config may be code.
            for capability in _capabilities(node):
                if capability not in had:
                    yield Widening(node.address, capability.kind, capability.detail)
            yield from _fences_lost(old, node) if old else ()
            yield from _approval_lost(old, node) if old else ()
    for node, heir in successors:  # one that stands already is not among the nodes put
        yield from _approval_lost(node, heir)
    for edge in plan.edges_added:
        yield from _approval_skirted(edge, plan.topology.nodes.get(edge.target))
    for change in changes:
        draft = change.draft
        for name in sorted(draft.env_read):
            yield Widening(draft.scope, "secret", f"gets the value of ${{{name}}} in its wiring")
        for drawn in draft.drawn:
            source, target = drawn.edge.source, before.nodes.get(drawn.edge.target)
            if (
                target
                and target.type in RUNS_COMMANDS
                and not between(before, source, target.address)
            ):
                yield Widening(source, "shell", f"can run commands through {target.address}")


def _files(node: Node) -> Json:
    return node.config.document.get(FILES_DIGEST)


def _loosened(old: Node, new: Node) -> Iterator[Widening]:
    was, now = old.config.boundary, new.config.boundary
    if was.ports is not None and (now.ports is None or now.ports - was.ports):
        detail = "is no longer sealed" if now.ports is None else "opens another port"
        yield Widening(new.address, "unsealed", detail)
    if any(drain not in now.drains for drain in was.drains):
        yield Widening(new.address, "drain", "no longer requires a drain")


def _approval_lost(old: Node, new: Node) -> Iterator[Widening]:
    """Nobody can tell which of two conditions holds more, so any other one counts as weaker."""
    was, now = old.config, new.config
    if was.approve is None:
        return
    if now.approve is None:
        yield Widening(new.address, "approval", "no longer waits for approval")
    elif now.approve not in (was.approve, "true"):
        yield Widening(new.address, "approval", "waits for approval under another condition")
    if now.retry and now.retry.idempotent and not (was.retry and was.retry.idempotent):
        yield Widening(new.address, "approval", "may repeat a call that was approved once")


def _approval_skirted(edge: Edge, target: Node | None) -> Iterator[Widening]:
    if target is None or target.config.approve is None or (modifier := edge.modifier) is None:
        return
    keys = (*dict(modifier.set_context), *dict(modifier.set_hop))
    for key in (*keys, *modifier.delete_context, *modifier.delete_hop):
        if re.search(rf"\b{re.escape(key)}\b", target.config.approve):
            detail = f"changes a header that decides whether {target.address} waits for approval"
            yield Widening(edge.source, "approval", detail)


def _capabilities(node: Node) -> Iterator[_Capability]:
    params = node.config.params
    peers = _extent(params, _PEERS + _VISITORS if node.type == "chat" else _PEERS)
    for name, _ in env_tokens(node.config.document):
        yield _Capability("secret", f"reads ${{{name}}}", peers + _extent(params, _PROGRAM))
    if node.type in RUNS_COMMANDS:
        yield _Capability("shell", "runs commands")
    if node.type in _NETWORKED or params.get("url") or params.get("endpoint"):
        yield _Capability("network", "reaches the network", peers)
    if params.get("allow_private_networks") is True:
        yield _Capability("network", "reaches private networks")
    if node.type in ("file", "edit"):
        extent = node.type + _extent(params, ("base_path",))
        yield _Capability("files", "reaches the files under its base_path", extent)
    if node.type == "knowledge" and params.get("folder"):
        yield _Capability("files", "reads the files in its folder", _extent(params, ("folder",)))
    if node.type == "python":
        program = _extent(params, _PROGRAM)
        yield _Capability("network", "installs and imports Python code", program)
        if "sandbox" in params:
            yield from _sandbox(block(params, "sandbox"), program)
        else:
            yield _Capability("network", "has the network in its sandbox", program)
    if path := block(params, "transfer").get("base_path"):
        yield _Capability("files", "reaches the files under transfer.base_path", str(path))
    if node.type in _STARTS_PROCESSES and not (params.get("url") or params.get("endpoint")):
        yield from _sandbox(block(params, "sandbox"), _extent(params, _PROGRAM))


def _sandbox(sandbox: dict[str, Json], program: str) -> Iterator[_Capability]:
    if sandbox.get("trust") != "restricted":
        yield _Capability("sandbox", "runs without a sandbox", program)
        return
    if sandbox.get("network") == "allow":
        yield _Capability("network", "has the network in its sandbox", program)
    if not (filesystem := block(sandbox, "filesystem")):
        yield _Capability("sandbox", "has no file rules in its sandbox", program)
    for right in ("read", "write"):
        paths = filesystem.get(right)
        for path in paths if isinstance(paths, list) else ():
            yield _Capability("sandbox", f"may {right} more files in its sandbox", str(path))
    for group, rule in block(sandbox, "syscalls").items():
        if rule == "allow":
            yield _Capability("sandbox", f"is allowed {group} in its sandbox")


def _fences_lost(old: Node, new: Node) -> Iterator[Widening]:
    """Resource limits and system call filters are opt-in, so only their loss is a widening."""
    was, now = (block(node.config.params, "sandbox") for node in (old, new))
    if "syscalls" in was and "syscalls" not in now:
        yield Widening(new.address, "sandbox", "loses its system call filter")
    for name, limit in block(was, "limits").items():
        after = block(now, "limits").get(name)
        if isinstance(limit, int) and not (isinstance(after, int) and after <= limit):
            yield Widening(new.address, "sandbox", f"is no longer held to its {name}")


def _extent(params: dict[str, Json], keys: Sequence[str]) -> str:
    return dumps_sorted({key: params[key] for key in keys if key in params})
