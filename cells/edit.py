"""`edit`: change a part of a text file under one folder. All else stays, byte for byte."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import trio
from attrs import frozen

from colony.cell import (
    CellError,
    Invalid,
    JsonObject,
    Power,
    ToolCell,
    ToolResult,
    ToolSpec,
    at_least,
    dumps,
    not_empty,
    param,
    structure,
)
from colony.toolkit.workspace import MAX_READ_BYTES, WorkspaceParams, entry

_BOM = "\ufeff"
_LINE_END = re.compile(r"\r?\n")


def _line_end(text: str, default: str = "\n") -> str:
    return first[0] if (first := _LINE_END.search(text)) else default


def _ending_in(line_end: str, text: str) -> str:
    """A caller who writes a carriage return has chosen the line ends."""
    return text if "\r" in text else text.replace("\n", line_end)


@frozen
class Request:
    op: Literal["find_replace", "insert_at_line"]
    path: str = param(doc="The file, relative to the folder.", check=not_empty)


@frozen
class FindReplace:
    find: str = param(
        doc="The exact text, with its white space. It is no pattern.", check=not_empty
    )
    replace: str = param(doc="What takes its place.")
    expected_matches: int | None = param(
        doc="Change nothing unless `find` occurs this often.", default=None, check=at_least(1)
    )

    def apply(self, text: str, path: str) -> tuple[str, JsonObject]:
        literal = "\r" in self.find or "\r\n" not in text
        count = (text if literal else text.replace("\r\n", "\n")).count(self.find)
        if not count:
            raise CellError("pattern_not_found", f"pattern not found in {path}")
        if self.expected_matches not in (None, count):
            problem = f"expected {self.expected_matches} matches in {path}, found {count}"
            raise CellError("unexpected_match_count", f"{problem}; nothing was changed")
        if count * (len(self.replace) - len(self.find)) > MAX_READ_BYTES:
            raise CellError("io_error", f"{path} would grow by more than {MAX_READ_BYTES} bytes")
        changed = text.replace(self.find, self.replace) if literal else self._keep_line_ends(text)
        return changed, {"matches_changed": count}

    def _keep_line_ends(self, text: str) -> str:
        pattern = _LINE_END.pattern.join(map(re.escape, self.find.split("\n")))
        usual = _line_end(text)
        return re.sub(
            pattern, lambda match: _ending_in(_line_end(match[0], usual), self.replace), text
        )


@frozen
class InsertAtLine:
    line: int = param(doc="Counted from 1. One past the last line appends.", check=at_least(1))
    content: str = param(doc="Whole lines.")
    expected_matches: int | None = None

    def __attrs_post_init__(self) -> None:
        if self.expected_matches is not None:
            raise Invalid("expected_matches", "is only for find_replace")

    def apply(self, text: str, path: str) -> tuple[str, JsonObject]:
        start = len(_BOM) if text.startswith(_BOM) else 0
        lines = text.count("\n") + (len(text) > start and not text.endswith("\n"))
        if self.line > lines + 1:
            problem = f"line {self.line} is past the end of {path}, which has {lines} lines"
            raise CellError("invalid_input", problem)
        for _ in range(self.line - 1):
            start = text.find("\n", start) + 1 or len(text)
        content = self.content and self.content.removesuffix("\n") + "\n"
        return text[:start] + _ending_in(_line_end(text), content) + text[start:], {"inserted": 1}


_TOOLS = (
    ToolSpec(
        "find_replace",
        "Replace every occurrence of a text in an existing file.",
        (Request, FindReplace),
        fixed={"op": "find_replace"},
    ),
    ToolSpec(
        "insert_at_line",
        "Insert lines into an existing file, before the given line.",
        (Request, InsertAtLine),
        fixed={"op": "insert_at_line"},
        hidden=("expected_matches",),
    ),
)


class EditCell(ToolCell[WorkspaceParams]):
    params_class = WorkspaceParams
    operation = "unknown"
    harmless_params = ("max_concurrency",)

    @classmethod
    def powers(cls, params: WorkspaceParams) -> list[Power]:
        return [Power("files", "reaches the files under its base_path")]

    @classmethod
    def validate(cls, params: WorkspaceParams, directory: Path) -> None:
        params.validate()

    @classmethod
    def tool_specs(cls, params: WorkspaceParams) -> Sequence[ToolSpec]:
        return _TOOLS

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    async def call(self, arguments: JsonObject) -> ToolResult:
        request = structure(Request, arguments)
        change = (
            structure(FindReplace, arguments)
            if request.op == "find_replace"
            else structure(InsertAtLine, arguments)
        )
        try:
            outcome = await trio.to_thread.run_sync(self._edit, request.path, change)
        except CellError as error:
            raise CellError(
                error.code, error.text, operation=request.op, matches_changed=0
            ) from None
        text, changed = dumps(outcome), outcome.get("matches_changed", 1)
        hop = {"operation": request.op, "bytes": len(text), "matches_changed": changed}
        return ToolResult(text, hop)

    def _edit(self, path: str, change: FindReplace | InsertAtLine) -> JsonObject:
        with entry(self.params.base_path, path) as file, file.turn():
            try:
                text = file.read().decode()
            except UnicodeDecodeError as error:
                raise CellError("io_error", f"{path} is not UTF-8 at byte {error.start}") from None
            text, outcome = change.apply(text, path)
            file.replace(text.encode())
        return outcome
