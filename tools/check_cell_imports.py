"""Fails if a built-in cell type imports a name that the manual does not offer to every author."""

import ast
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

# Each offers the names in its `__all__`. The release guard reads this list too.
FOR_AUTHORS = (
    "colony.cell",
    "colony.jetstream",
    "colony.jetstream.queues",
    "colony.process",
    "colony.process.forked",
    "colony.process.python",
    "colony.process.standalone",
    "colony.toolkit.asgi",
    "colony.toolkit.backoff",
    "colony.toolkit.bridge",
    "colony.toolkit.http",
    "colony.toolkit.sealed",
    "colony.toolkit.seeds",
    "colony.toolkit.tables",
    "colony.toolkit.voice_calls",
    "colony.toolkit.workshop",
    "colony.toolkit.workspace",
)


def used(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The line and full name of each import, and of each attribute read from an imported module."""
    modules = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                modules[alias.asname or alias.name] = alias.name
                yield node.lineno, alias.name
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                yield node.lineno, name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            module = modules.get(ast.unparse(node.value))
            if module in FOR_AUTHORS:
                yield node.lineno, f"{module}.{node.attr}"


def main(folders: list[str]) -> int:
    offered = {
        f"{module}.{name}" for module in FOR_AUTHORS for name in import_module(module).__all__
    }
    offered.update(FOR_AUTHORS)
    paths = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    if not paths:
        sys.exit("usage: check_cell_imports.py FOLDER..., with Python files in them")
    faults = [
        f"{path}:{line}: {name} is not offered to authors; see docs/writing-a-cell-type.md"
        for path in paths
        for line, name in used(ast.parse(path.read_bytes()))
        if name.partition(".")[0] == "colony" and name not in offered
    ]
    print("\n".join(faults) or f"{len(paths)} files import only what is offered to authors")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
