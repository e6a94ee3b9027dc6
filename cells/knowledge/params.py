"""The params of a `knowledge` cell, and the tools that follow from them."""

from attrs import frozen

from colony.cell import (
    CelSyntaxError,
    Invalid,
    ToolSpec,
    between,
    compile_expression,
    not_empty,
    param,
)

MAX_QUERY_CHARS = 10_000
MAX_TEXT_CHARS = 20_000
MAX_ITEMS = 1000


def _expression(text: str) -> str | None:
    try:
        compile_expression(text)
    except CelSyntaxError as error:
        return str(error)
    return None


@frozen
class Params:
    folder: str | None = param(
        doc="A folder of documents, relative to the cell's own. Without it, the cell is a memory.",
        default=None,
        check=not_empty,
    )
    per: str | None = param(
        doc="CEL, such as `context.user_id`. Each value has entries of its own.",
        default=None,
        check=_expression,
    )
    embedding_model: str | None = param(
        doc="A local ONNX model: a folder, or a name on Hugging Face. Needs the extra `embed`.",
        default=None,
        check=not_empty,
    )
    description: str = param(
        doc="What it holds, for the model that chooses among its tools.", default=""
    )
    embedding_timeout_ms: int = param(
        doc="How long a search waits for the embedder before it goes by words alone.",
        default=5000,
        check=between(1, 60_000),
    )

    def __attrs_post_init__(self) -> None:
        if self.folder and self.per:
            raise Invalid("per", "all callers see the same `folder`; use a second cell for `per`")


def _query(text: str) -> str | None:
    return (
        f"must have at most {MAX_QUERY_CHARS} characters" if len(text) > MAX_QUERY_CHARS else None
    )


def _items(items: tuple[str, ...]) -> str | None:
    if not 0 < len(items) <= MAX_ITEMS:
        return f"must have 1 to {MAX_ITEMS} items"
    for number, item in enumerate(items):
        if not item.strip() or len(item) > MAX_TEXT_CHARS:
            return f"item {number} must not be blank or longer than {MAX_TEXT_CHARS} characters"
    return None


@frozen
class Search:
    query: str = param(doc="A question or some key words, in plain text.", check=_query)
    limit: int = param(doc="The most results, 5 by default.", default=5, check=between(1, 100))


@frozen
class Remember:
    texts: tuple[str, ...] = param(doc="Each one fact that makes sense alone.", check=_items)


@frozen
class Forget:
    ids: tuple[str, ...] = param(doc="Ids from the results of a search.", check=_items)


def tool_specs(params: Params) -> list[ToolSpec]:
    def spec(verb: str, request: type, description: str) -> ToolSpec:
        text = f"{description} {params.description}".strip()
        read_only = request is Search
        return ToolSpec(verb, text, (request,), read_only=read_only, fixed={"operation": verb})

    if params.folder:
        finds = "Search the documents. Gives passages, best first, each with its file as `source`."
        return [spec("search", Search, finds)]
    return [
        spec("search", Search, "Search what was remembered earlier, best first."),
        spec("remember", Remember, "Remember facts for later conversations."),
        spec("forget", Forget, "Forget entries that are wrong, out of date or unwanted."),
    ]
