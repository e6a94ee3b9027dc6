"""What each node of a plan is compared with, to show its edits."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from colony.model.json import Json, JsonObject, dumps
from colony.model.node import Node
from colony.mutation import edits
from colony.mutation.blueprint import block
from colony.mutation.change import Change
from colony.mutation.facts import Facts


def edits_of(
    changes: Sequence[Change], old: Mapping[str, Node], new: Mapping[str, Node]
) -> Iterator[JsonObject]:
    """A new node is compared with the one whose place it takes, or else with its template."""
    inherited = {k: said for change in changes for k, said in change.draft.inherited.items()}
    facts, differ = changes[0].draft.facts, edits.Differ()
    # What the mutation itself says is in the history anyway, and whoever approves it must see it.
    submitted = cache(lambda: dumps([change.draft.document for change in changes]))

    def of(node: Node, was: Node | None) -> Iterator[JsonObject]:
        declared = cache(lambda: facts.declaration(node))

        def veil(name: str, value: Json) -> Json:
            return edits.veiled(value, submitted()) if name in declared().secret else value

        earlier = was.config.document if was else inherited.get(node.id, {})
        found = list(edits.of_members(node.address, earlier, node.config.document, veil, differ))
        if found and was and facts.by_operator:
            found = list(_against_its_file(found, was, node, declared().code, facts, differ))
        yield from found

    for node in new.values():
        was = old.get(node.id) or changes[0].before.nodes.get(node.address)
        if not was or was.config is not node.config:
            yield from of(node, was)


def _against_its_file(
    found: list[JsonObject],
    was: Node,
    node: Node,
    code: Collection[str],
    facts: Facts,
    differ: edits.Differ,
) -> Iterator[JsonObject]:
    """Code that moves from a file into a param is compared with that file."""
    before, after = (block(one.config.document, "params") for one in (was, node))
    dropped = (before[key] for key in code if before.get(key) and not after.get(key))
    name = next((text for text in dropped if re.fullmatch(r"[\w-]+\.py", str(text))), None)
    content = name and facts.past.file(was.address, name)
    for entry in found:
        key = entry["name"].removeprefix("params.")
        if content and key in code and isinstance(text := after.get(key), str):
            entry = (
                edits.named_only(entry) | {"kind": "file"} | differ.lines(content, text.encode())
            )
        yield entry
