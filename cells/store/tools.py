"""The operations that a store offers to an agent, each with the tables that it can work on."""

from cells.store.calls import OPERATIONS
from cells.store.params import Params
from colony.cell import ToolSpec

_DESCRIPTIONS = {
    "select": "Read rows of a table.",
    "search": "Find rows by the words in them, best first.",
    "insert": "Add one row to a table.",
    "update": "Change the rows that match `where`; without it, every row.",
    "delete": "Delete the rows that match `where`; without it, every row.",
}


def tool_specs(params: Params) -> list[ToolSpec]:
    return [_spec(name, params) for name in _DESCRIPTIONS if name != "search" or params.fts]


def _spec(name: str, params: Params) -> ToolSpec:
    tables = list(params.fts if name == "search" else params.schema)
    lines = [f"{_DESCRIPTIONS[name]} The tables:"]
    for table in tables:
        columns = ", ".join(f"{column} {kind}" for column, kind in params.schema[table].items())
        searched = f", searched in {', '.join(params.fts[table])}" if name == "search" else ""
        lines.append(f"- {table}({columns}){searched}")
    return ToolSpec(
        name,
        "\n".join(lines),
        (OPERATIONS[name],),
        read_only=not OPERATIONS[name].writes,
        fixed={"operation": name},
        refined={"table": {"enum": tables}},
    )
