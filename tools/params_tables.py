"""Write each cell type's params table into its page. `make docs` runs this.

python tools/params_tables.py [TYPE ...]
"""

import json
import re
import sys
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import attrs

from colony.runtime.core.cell_types import CellTypes

PAGES = Path(__file__).parents[1] / "docs" / "cells"
BLOCK = re.compile(r"<!-- params -->.*?<!-- /params -->", re.DOTALL)
SCALARS = {int: "integer", float: "number", bool: "boolean", str: "string", Path: "path"}


def type_text(kind):
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal:
        return ", ".join(f"`{member}`" for member in members)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(type_text(m) for m in members if m is not NoneType))
    if origin in (tuple, list, frozenset):
        return "array"
    return SCALARS.get(
        kind, "string" if isinstance(kind, type) and issubclass(kind, str) else "object"
    )


def default_text(field):
    default = field.default
    if default is attrs.NOTHING:
        return "required"
    if isinstance(default, attrs.Factory):
        default = default.factory()
    if default is None or attrs.has(type(default)):
        return ""
    return f"`{json.dumps(default, default=str)}`"


def rows(params_class):
    for field in attrs.fields(attrs.resolve_types(params_class)):
        if "doc" in field.metadata:
            meaning = field.metadata["doc"].replace("|", "\\|").rstrip(".") + "."
            meaning += " A message may change it." if field.metadata["mutable"] else ""
            kind, default = type_text(field.type), default_text(field)
            yield f"| `{field.name}` | {kind} | {default} | {meaning} |"


def table(lines):
    return "\n".join(["| param | type | default | meaning |", "|---|---|---|---|", *lines])


def rendered(name, kind):
    """The page of a cell type, with its tables as the code has them."""
    variants = {title: [*rows(cls)] for title, cls in getattr(kind, "params_variants", {}).items()}
    own = [*rows(kind.params_class)]
    # What every variant has stands once, ahead of them.
    shared = [row for row in own if all(row in lines for lines in variants.values())]
    named = {row.split()[1] for lines in variants.values() for row in lines}
    first = [row for row in own if row in shared or row.split()[1] not in named]
    parts = [table(first)] if first else []
    for title, lines in variants.items():
        if rest := [row for row in lines if row not in shared]:
            parts.append(f"**{title}**\n\n{table(rest)}")
    block = "\n\n".join(["<!-- params -->", *parts, "<!-- /params -->"])
    page, count = BLOCK.subn(lambda _: block, (PAGES / f"{name}.md").read_text())
    if count != 1:
        sys.exit(f"docs/cells/{name}.md needs one <!-- params --> block")
    return page


def main(names):
    """All pages, or those of the types named."""
    types = CellTypes()
    for name in names or sorted(page.stem for page in PAGES.glob("*.md")):
        (PAGES / f"{name}.md").write_text(rendered(name, types[name]))


if __name__ == "__main__":
    main(sys.argv[1:])
