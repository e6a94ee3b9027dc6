"""Fails if modules of `colony` and `cells` import each other in a cycle, `TYPE_CHECKING` or not.

import-linter's `acyclic_siblings` misses a cycle that runs through a package's `__init__`.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp


def main() -> None:
    graph = grimp.build_graph("colony", "cells", cache_dir=None)
    imports = {
        module: sorted(graph.find_modules_directly_imported_by(module))
        for module in sorted(graph.modules)
    }
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        sys.exit("import cycle: " + " -> ".join(reversed(error.args[1])))
    print(f"{len(imports)} modules have no import cycle")


if __name__ == "__main__":
    main()
