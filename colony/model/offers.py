"""What a cell offers to those who call it, and what a caller can therefore use."""

import re
from collections.abc import Mapping

from attrs import field, frozen

from colony.model.address import Address
from colony.model.faults import Faults, Reader
from colony.model.json import Json, JsonObject
from colony.model.structure import Invalid
from colony.model.violation import Violation

# What the model providers accept as the name of a tool.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@frozen
class Tool:
    name: str
    description: str = ""
    parameters: JsonObject = field(factory=lambda: {"type": "object", "properties": {}})
    read_only: bool = False  # it changes nothing
    approval: bool = False  # its cell holds each call for a person

    def to_json(self) -> JsonObject:
        return {
            "name": self.name,
            "description": self.description,
            "parameters": self.parameters,
            "read_only": self.read_only,
        }


@frozen(kw_only=True)
class Offers:
    tools: tuple[Tool, ...] = ()
    model: bool = False
    embeddings: bool = False
    # It stands in between, as a guard or a cache does, and offers what its own call edges lead to.
    passes: bool = False
    # False until a running instance has asked an outside server.
    known: bool = True

    @classmethod
    def from_json(cls, raw: Json) -> "Offers":
        """The reverse of `to_json`. Raises `Invalid`."""
        faults: list[Violation] = []
        offers = read_offers(Reader(raw, "", faults))
        if faults:
            raise Invalid("", str(Faults(faults)))
        return offers

    def to_json(self) -> JsonObject:
        return {
            "tools": [tool.to_json() for tool in self.tools],
            "model": self.model,
            "embeddings": self.embeddings,
            "passes": self.passes,
        }


NOTHING = Offers()


@frozen
class Available:
    """What one sender can call in one conversation, in the order of its edges."""

    tools: Mapping[str, Tool] = field(factory=dict)
    models: tuple[Address, ...] = ()
    embedders: tuple[Address, ...] = ()


def read_offers(block: Reader) -> Offers:
    """`cell.offers`, which has the form of `Offers.to_json`."""
    block.only(("tools", "model", "embeddings", "passes"))
    return Offers(
        tools=tuple(map(_read_tool, block.children("tools"))),
        model=block.get("model", bool, False),
        embeddings=block.get("embeddings", bool, False),
        passes=block.get("passes", bool, False),
    )


def _read_tool(entry: Reader) -> Tool:
    entry.only(("name", "description", "parameters", "read_only"))
    if (name := entry.require("name", str)) and not TOOL_NAME.fullmatch(name):
        entry.fault("name", "must be 1 to 64 letters, digits, '_' or '-'")
    parameters = entry.get("parameters", dict, Tool(name).parameters)
    description, read_only = entry.get("description", str, ""), entry.get("read_only", bool, False)
    return Tool(name, description, parameters, read_only)
