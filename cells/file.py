"""`file`: read, write, list and stat under one folder."""

import base64
import os
import stat
from pathlib import Path
from typing import Literal

import trio
from attrs import frozen

from colony.cell import (
    CellError,
    Delivery,
    Invalid,
    Json,
    JsonObject,
    Replay,
    ToolCell,
    ToolResult,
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
    path: str = param(doc="Relative to `base_path`.", check=not_empty)
    content: str | None = None
    mode: Literal["text", "base64"] | None = None
    offset: int | None = param(doc="In bytes.", default=None, check=at_least(0))
    limit: int | None = param(doc="In bytes.", default=None, check=at_least(1))

    def __attrs_post_init__(self) -> None:
        if self.op == "write" and self.content is None:
            raise Invalid("content", "is required for write")
        for key in ("mode", "offset", "limit"):
            if self.op != "read" and getattr(self, key) is not None:
                raise Invalid(key, "is only for read")


class FileCell(ToolCell[WorkspaceParams]):
    params_class = WorkspaceParams
    operation = "unknown"

    @classmethod
    def validate(cls, params: WorkspaceParams, directory: Path) -> None:
        params.validate()

    @property
    def concurrency(self) -> int:
        return self.params.max_concurrency

    def replay_for(self, delivery: Delivery) -> Replay:
        try:
            ops = [arguments(call).get("op") for call in turns(delivery.body, "tool_call")]
        except CellError:
            return Replay.REPEAT
        return Replay.ASK if "write" in ops else Replay.REPEAT

    async def call(self, arguments: JsonObject) -> ToolResult:
        request = structure(Request, arguments)
        try:
            result = await trio.to_thread.run_sync(self._perform, request)
        except CellError as error:
            raise CellError(error.code, error.text, operation=request.op) from None
        return ToolResult(result.text, {"operation": request.op, **result.hop})

    def _perform(self, request: Request) -> ToolResult:
        with entry(self.params.base_path, request.path, create=request.op == "write") as found:
            match request.op:
                case "read":
                    return _read(found, request)
                case "write":
                    return _write(found, (request.content or "").encode())
                case "list":
                    return _list(found)
                case "stat":
                    status = found.stat()
                    modified = int(status.st_mtime)
                    return _as_json({"size": None, "modified": modified} | _describe(status))


def _read(file: Entry, request: Request) -> ToolResult:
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
