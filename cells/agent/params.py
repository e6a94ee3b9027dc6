"""The params of an `agent`."""

from attrs import frozen

from cells.agent.output import schema_fault
from colony.cell import JsonObject, at_least, between, not_empty, param


def _not_inlined(_: str) -> str:
    # Reading a config.json or a template turns this key into `instructions`.
    return "works only in a config.json that has the file beside it; give `instructions` here"


@frozen(kw_only=True)
class Params:
    instructions: str = param(default="", doc="The system prompt.")
    instructions_file: str | None = param(
        default=None, check=_not_inlined, doc="A file in the cell's folder that holds the prompt."
    )
    description: str | None = param(
        default=None, check=not_empty, doc="Offers this agent to others, as a tool with this text."
    )
    max_rounds: int = param(
        default=20, check=between(1, 1000), doc="How often one turn may ask the model."
    )
    tool_timeout_ms: int = param(
        default=120_000, check=at_least(1), doc="How long a tool or a sub-agent may take."
    )
    context_tokens: int = param(
        default=32_000,
        check=at_least(100),
        doc="How large a thread may grow before it is compacted. Four bytes count as one token.",
    )
    fallback: str | None = param(
        default=None,
        check=not_empty,
        doc="The model to ask when the other fails, such as `./backup`. It needs a call edge too.",
    )
    output_schema: JsonObject | None = param(
        default=None, check=schema_fault, doc="The JSON Schema that each answer must match."
    )
    max_concurrency: int = param(default=1024, check=at_least(1), doc="How many turns run at once.")
