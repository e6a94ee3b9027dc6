"""The cached tool list, and the forms in which it leaves the cell."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

import apsw
import orjson
from attrs import frozen

from colony.cell import Address, JsonObject, Offers, Tool, dumps

ToolFormat = Literal["mcp", "chat_completions", "responses"]

SCHEMA = """
CREATE TABLE IF NOT EXISTS mcp_discovery_cache (
    tool_name TEXT PRIMARY KEY, schema_json TEXT NOT NULL, discovered_at TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS mcp_withdrawn_tools (tool_name TEXT PRIMARY KEY);
"""
_LONGEST_FUNCTION_NAME = 64


@frozen
class Catalogue:
    tools: dict[str, JsonObject]
    withdrawn: tuple[str, ...]  # offered once, and no longer

    def resolve(self, name: str) -> str:
        """The server's name for what a model called."""
        if name in self.tools:
            return name
        return next((tool for tool in self.tools if function_name(tool) == name), name)

    def offers(self) -> Offers:
        return Offers(tools=tuple(map(_offer, self.tools.values())))

    def body(self, cell: Address, form: ToolFormat) -> JsonObject:
        key = "_".join(cell.segments)
        if form == "mcp":
            return {"messages": [], "system": {"tools": {key: self.tools}}}
        # An llm's slots are dotted paths, and it keeps each until it is replaced.
        prefix = re.sub(r"[.$]", "_", key) + "__"
        slots: JsonObject = {prefix + function_name(n): {"$replace": True} for n in self.withdrawn}
        for name, tool in self.tools.items():
            slots[prefix + function_name(name)] = {"text": dumps(_function(tool, form))}
        # With a `messages` key, even an empty one, the llm would call its provider.
        return {"system": {"tools": slots}}


def function_name(name: str) -> str:
    """MCP allows dots and 128 characters; model providers allow neither."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _LONGEST_FUNCTION_NAME:
        return name
    return f"{plain[: _LONGEST_FUNCTION_NAME - 7]}_{sha256(name.encode()).hexdigest()[:6]}"


def _offer(tool: JsonObject) -> Tool:
    return Tool(
        function_name(tool["name"]),
        tool.get("description") or tool.get("title") or "",
        {"type": "object", "properties": {}} | tool.get("inputSchema", {}),
        read_only=(tool.get("annotations") or {}).get("readOnlyHint") is True,
    )


def _function(tool: JsonObject, form: ToolFormat) -> JsonObject:
    offer = _offer(tool)
    function = {
        "name": offer.name,
        "description": offer.description,
        "parameters": offer.parameters,
    }
    if form == "responses":
        return {"type": "function", **function}
    return {"type": "function", "function": function}


def load(connection: apsw.Connection) -> Catalogue:
    tools = connection.execute("SELECT tool_name, schema_json FROM mcp_discovery_cache ORDER BY 1")
    withdrawn = "SELECT tool_name FROM mcp_withdrawn_tools ORDER BY 1"
    return Catalogue(
        {str(name): orjson.loads(str(schema)) for name, schema in tools},
        tuple(str(name) for (name,) in connection.execute(withdrawn)),
    )


def replace(connection: apsw.Connection, tools: Iterable[JsonObject], now: str) -> Catalogue:
    connection.execute(
        "INSERT OR IGNORE INTO mcp_withdrawn_tools SELECT tool_name FROM mcp_discovery_cache;"
        "DELETE FROM mcp_discovery_cache"
    )
    connection.executemany(
        "REPLACE INTO mcp_discovery_cache VALUES (?, ?, ?)",
        [(tool["name"], dumps(tool), now) for tool in tools],
    )
    connection.execute(
        "DELETE FROM mcp_withdrawn_tools"
        " WHERE tool_name IN (SELECT tool_name FROM mcp_discovery_cache)"
    )
    return load(connection)
