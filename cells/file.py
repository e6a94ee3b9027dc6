"""`file`: read, write, list and stat under one folder."""

import base64
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import trio
from attrs import fields_dict, frozen

from colony.cell import (
    CellError,
    Delivery,
    Invalid,
    Json,
    JsonObject,
    Power,
    Replay,
    ToolCell,
    ToolResult,
    ToolSpec,
    arguments,
    at_least,
    dumps_sorted,
    not_empty,
    param,
    structure,
    turns,
)
from colony.toolkit.workspace import Entry, WorkspaceParams, entry

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "symlink"}


@frozen
class Request:
    op: Literal["read", "write", "list", "stat"]
    path: str = param(doc="Relative to the folder, which is `.` itself.", check=not_empty)


@frozen
class Read:
    mode: Literal["text", "base64"] | None = param(
        doc="`base64` for a file that is not UTF-8 text.", default=None
    )
    offset: int | None = param(doc="The bytes to skip.", default=None, check=at_least(0))
    limit: int | None = param(doc="The most bytes to read.", default=None, check=at_least(1))


@frozen
class Write:
    content: str = param(doc="The whole text of the file.")


def _tool(op: str, description: str, *more: type) -> ToolSpec:
    return ToolSpec(op, description, (Request, *more), read_only=op != "write", fixed={"op": op})


_TOOLS = (
    _tool("read", "Read a file, or a part of it.", Read),
    _tool("write", "Create a file in an existing folder, or replace all of its text.", Write),
    _tool("list", "List a folder: the name, kind and size of each entry."),
    _tool("stat", "Get the kind, size and time of last change of a file or folder."),
)


class FileCell(ToolCell[WorkspaceParams]):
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

    def replay_for(self, delivery: Delivery) -> Replay:
        if spec := ToolSpec.called(_TOOLS, delivery):
            return Replay.REPEAT if spec.read_only else Replay.ASK
        try:
            ops = [arguments(call).get("op") for call in turns(delivery.body, "tool_call")]
        except CellError:
            return Replay.REPEAT
        return Replay.ASK if "write" in ops else Replay.REPEAT

    async def call(self, arguments: JsonObject) -> ToolResult:
        request, read = structure(Request, arguments), structure(Read, arguments)
        content = structure(Write, arguments).content if request.op == "write" else ""
        for key in fields_dict(Read):
            if request.op != "read" and getattr(read, key) is not None:
                raise Invalid(key, "is only for read")
        try:
            result = await trio.to_thread.run_sync(self._perform, request, read, content)
        except CellError as error:
            raise CellError(error.code, error.text, operation=request.op) from None
        return ToolResult(result.text, {"operation": request.op, **result.hop})

    def _perform(self, request: Request, read: Read, content: str) -> ToolResult:
        with entry(self.params.base_path, request.path, create=request.op == "write") as found:
            match request.op:
                case "read":
                    return _read(found, read)
                case "write":
                    return _write(found, content.encode())
                case "list":
                    return _list(found)
                case "stat":
                    status = found.stat()
                    modified = int(status.st_mtime)
                    return _as_json({"size": None, "modified": modified} | _describe(status))


def _read(file: Entry, request: Read) -> ToolResult:
    offset = request.offset or 0
    content = file.read(offset, request.limit)
    if request.mode == "base64":
        text = base64.b64encode(content).decode()
        return ToolResult(text, {"bytes": len(content), "encoding": "base64"})
    try:
        return ToolResult(content.decode(), {"bytes": len(content)})
    except UnicodeDecodeError as error:
        text = f"{file.path} is not UTF-8 at byte {offset + error.start}; read it with mode base64"
        raise CellError("io_error", text) from None


def _write(file: Entry, content: bytes) -> ToolResult:
    with file.turn():
        file.replace(content)
    return ToolResult(dumps_sorted({"written": len(content)}), {"bytes": len(content)})


def _list(folder: Entry) -> ToolResult:
    if not stat.S_ISDIR(folder.stat().st_mode):
        raise CellError("not_a_directory", f"not a directory: {folder.path}")
    rows = []
    with folder.opened(os.O_RDONLY | os.O_DIRECTORY) as fd:
        for name in sorted(map(os.fsencode, os.listdir(fd))):
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                continue
            rows.append({"name": name.decode(errors="replace")} | _describe(status))
    return _as_json(rows)


def _describe(status: os.stat_result) -> JsonObject:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    return {"kind": kind, "size": status.st_size} if kind == "file" else {"kind": kind}


def _as_json(value: Json) -> ToolResult:
    text = dumps_sorted(value)
    return ToolResult(text, {"bytes": len(text.encode())})
