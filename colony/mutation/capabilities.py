"""What a plan lets a node do that it could not do before. No value of a param is told.

Nothing here knows a cell type. Each type declares its powers and its harmless params, and whatever
it has not declared harmless counts as a change of what the cell can do.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from colony.model.edge import Edge
from colony.model.node import Node
from colony.model.offers import Offers
from colony.model.powers import Declaration, Power
from colony.model.substitution import env_tokens
from colony.model.template import CONFIG
from colony.mutation.blueprint import block
from colony.mutation.change import Change
from colony.mutation.graph import between
from colony.mutation.plan import Build, Plan, Widening

FILES = "files in its folder"  # among the names of what has changed
_JUDGED_APART = ("cell", "params", "contract", "description")


def powers_of(node: Node, declared: Declaration) -> list[Power]:
    """Those that its type declares, and those that any cell can get from its config."""
    config, powers = node.config, list(declared.powers or ())
    names = dict.fromkeys(name for name, _ in env_tokens(config.document))
    powers += (Power("secret", f"reads ${{{name}}}", acts=False) for name in names)
    if block(config.params, "transfer").get("base_path"):
        powers.append(Power("files", "reaches the files under transfer.base_path"))
    if config.offers and not all(tool.read_only for tool in config.offers.tools):
        powers.append(Power("tool", "offers a tool that acts"))
    return powers


def changed_keys(old: Node, new: Node) -> list[str]:
    """The params that differ. Any other part of the config may stand for `FILES`."""
    was, now = old.config.document, new.config.document
    ours, theirs = block(was, "params"), block(now, "params")
    keys = sorted(k for k in {*ours, *theirs} if ours.get(k, ...) != theirs.get(k, ...))
    others = (k for k in {*was, *now} if k not in _JUDGED_APART and was.get(k) != now.get(k))
    return [*keys, FILES] if any(others) else keys


def widenings(
    plan: Plan, changes: Sequence[Change], successors: Sequence[tuple[Node, Node]]
) -> Iterator[Widening]:
    before, declare = changes[0].before, changes[-1].draft.facts.declaration
    earlier = {node.id: node for node in plan.nodes_dropped}
    earlier.update((heir.id, node) for node, heir in successors if node.active)
    with_files = {
        s.node.id for s in plan.steps if isinstance(s, Build) and s.files.keys() - {CONFIG}
    }
    for node in plan.nodes_put:
        old = earlier.get(node.id) or before.nodes.get(node.address)
        if old and old.is_hive:
            yield from _loosened(old, node)
        if node.is_hive:
            continue
        # A cell that was switched off could do nothing, and a new one is judged however it starts.
        if old is None or old.type != node.type or (node.active and not old.active):
            yield from _gained(node, declare(node), ())
        elif old.config is not node.config:
            had, declared = powers_of(old, declare(old)), declare(node)
            keys = changed_keys(old, node) + [FILES] * (node.id in with_files)
            yield from (gained := list(_gained(node, declared, had)))
            if all(wider.kind == "undeclared" for wider in gained):
                yield from _retuned(node, declared, had, dict.fromkeys(keys))
        if old and not old.is_hive and old.config is not node.config:
            yield from _terms_changed(old, node, declare(node))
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
            if target is None or target.is_hive or between(before, source, target.address):
                continue
            if any(power.kind == "shell" for power in declare(target).powers or ()):
                yield Widening(source, "shell", f"can run commands through {target.address}")


def _gained(node: Node, declared: Declaration, had: Sequence[Power]) -> Iterator[Widening]:
    if declared.powers is None:
        yield Widening(node.address, "undeclared", "is of a type that does not say what it can do")
    for power in powers_of(node, declared):
        if power not in had:
            yield Widening(node.address, power.kind, power.what)


def _retuned(
    node: Node, declared: Declaration, had: Sequence[Power], keys: Iterable[str]
) -> Iterator[Widening]:
    """It has no new power, but may use one that it has in another way."""
    powers = powers_of(node, declared) or had
    free = declared.harmless if powers else declared.harmless | declared.code | {FILES}
    if held := ", ".join(key for key in keys if key not in free):
        if not powers and declared.powers is not None:
            yield Widening(node.address, "param", f"changes its {held}")
        for power in {power.kind: power for power in reversed(powers)}.values():
            yield Widening(node.address, power.kind, f"{power.what}, and changes its {held}")


def _terms_changed(old: Node, new: Node, declared: Declaration) -> Iterator[Widening]:
    """What the runtime reads of a config, whatever the type."""
    was, now = old.config, new.config
    yield from _approval_lost(old, new)
    if _terms(was.offers) != _terms(now.offers):
        yield Widening(new.address, "param", "changes what it offers")
    if now.retry and now.retry.idempotent and not (was.retry and was.retry.idempotent):
        if was.approve:
            yield Widening(new.address, "approval", "may repeat a call that was approved once")
        elif declared.powers is None or any(power.acts for power in powers_of(new, declared)):
            yield Widening(new.address, "param", "may repeat a message that has had its effect")
    ours, theirs = was.contract, now.contract
    if (
        ours.internal_writes > theirs.internal_writes
        or ours.transferable < theirs.transferable
        or not set(theirs.ingress_context) <= set(ours.ingress_context)
    ):
        yield Widening(new.address, "param", "has a contract that allows more")


def _terms(offers: Offers | None) -> Offers | None:
    """A description is a prompt, which the gate does not judge."""
    return offers and evolve(offers, tools=tuple(evolve(t, description="") for t in offers.tools))


def _loosened(old: Node, new: Node) -> Iterator[Widening]:
    was, now = old.config.boundary, new.config.boundary
    if was.ports is not None and (now.ports is None or now.ports - was.ports):
        detail = "is no longer sealed" if now.ports is None else "opens another port"
        yield Widening(new.address, "unsealed", detail)
    if any(drain not in now.drains for drain in was.drains):
        yield Widening(new.address, "drain", "no longer requires a drain")


def _approval_lost(old: Node, new: Node) -> Iterator[Widening]:
    """Nobody can tell which of two conditions holds more, so any other one counts as weaker."""
    was, now = old.config.approve, new.config.approve
    if was is not None and now is None:
        yield Widening(new.address, "approval", "no longer waits for approval")
    elif was is not None and now not in (was, "true"):
        yield Widening(new.address, "approval", "waits for approval under another condition")


def _approval_skirted(edge: Edge, target: Node | None) -> Iterator[Widening]:
    if target is None or target.config.approve is None or (modifier := edge.modifier) is None:
        return
    keys = (*dict(modifier.set_context), *dict(modifier.set_hop))
    for key in (*keys, *modifier.delete_context, *modifier.delete_hop):
        if re.search(rf"\b{re.escape(key)}\b", target.config.approve):
            detail = f"changes a header that decides whether {target.address} waits for approval"
            yield Widening(edge.source, "approval", detail)
