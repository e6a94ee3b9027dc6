"""The worker's own side. It starts inside the sandbox, and uses only the standard library.

Each frame is a line of JSON. The first one in says what to import, and is answered with
`{"ready": description}` or `{"fault": text}`. After that, `[id, request]` gets `{"id", "reply"}`
or `{"id", "fault"}`, in any order. Before any user code runs, the frames move to private
descriptors, and all that is written to stdout goes to stderr.

The service is a class that is built from the module and the options. Its `describe()` gives the
description. Its `handle(request)` runs in a thread of its own, and gives the reply. If it gives an
awaitable, that runs on the worker's one asyncio loop, so that async clients can be shared.
"""

from __future__ import annotations

import importlib.util
import json
import os
import site
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class _Frames:
    def __init__(self) -> None:
        self.incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        self.max_bytes = sys.maxsize
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]

    def send(self, frame: dict[str, Any]) -> None:
        line = _encode(frame).encode(errors="replace")
        if len(line) > self.max_bytes:
            raise ValueError(f"the result is larger than {self.max_bytes} bytes")
        with self._lock:
            self._outgoing.write(line + b"\n")
            self._outgoing.flush()


class _Server:
    """There is always a free thread for the next request. The daemon limits how many run."""

    def __init__(self, frames: _Frames, handle: Callable[[Any], Any]) -> None:
        self._frames = frames
        self._handle = handle
        self._jobs: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._free: list[None] = []  # one entry for each; `append` and `pop` are atomic
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[object] = set()  # the loop itself holds them only weakly
        self._starting = threading.Lock()

    def run(self) -> None:
        for line in self._frames.incoming:
            number, request = json.loads(line)
            try:
                if self._free:
                    self._free.pop()
                else:
                    threading.Thread(target=self._work, daemon=True).start()
            except RuntimeError as error:
                self._fail(number, error)
            else:
                self._jobs.put((number, request))

    def _work(self) -> None:
        while True:
            number, request = self._jobs.get()
            try:
                try:
                    reply = self._handle(request)
                finally:
                    self._free.append(None)
                if isinstance(reply, Awaitable):
                    self._event_loop().call_soon_threadsafe(self._start_task, number, reply)
                else:
                    self._frames.send({"id": number, "reply": reply})
            except BaseException as error:
                self._fail(number, error)

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                import asyncio

                loop = asyncio.new_event_loop()
                threading.Thread(target=_run_loop, args=(loop,), daemon=True).start()
                self._loop = loop
            return self._loop

    def _start_task(self, number: int, reply: Awaitable[Any]) -> None:
        async def finish() -> None:
            try:
                self._frames.send({"id": number, "reply": await reply})
            except BaseException as error:
                self._fail(number, error)

        task = self._event_loop().create_task(finish())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _fail(self, number: int, error: BaseException) -> None:
        self._frames.send({"id": number, "fault": str(error)})


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    """If a tool stops the loop, the worker ends, so that no call waits for it in vain."""
    try:
        loop.run_forever()
    finally:
        os._exit(1)


def _load(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start_service(setup: dict[str, Any]) -> Any:
    """The path is the standard library, the module's folder, its packages, and then Colony's."""
    standard = len(sys.path)
    if setup["packages"]:
        site.addsitedir(setup["packages"])
    sys.path += setup["own_packages"]
    site.setquit()
    _load("colony", os.path.join(setup["colony"], "__init__.py"))
    module_name, _, class_name = setup["service"].partition(":")
    service = getattr(importlib.import_module(module_name), class_name)

    path = os.path.join(setup["folder"], setup["entry"])
    sys.path[standard:standard] = dict.fromkeys([os.path.dirname(path), setup["folder"]])
    name = os.path.basename(path).removesuffix(".py")
    # `calendar.py` and `email.py` are good names for tools, and must not replace the real ones.
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"_colony_{name}"
    return service(_load(name, path), setup["options"])


def _explain(error: BaseException, folder: str, entry: str) -> str:
    """The innermost place in the user's own files, and the cause."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if line := getattr(error, "lineno", None):
        places.append((str(getattr(error, "filename", "")), line))
    own = [f"{file}:{line}" for file, line in places if file.startswith(folder + os.sep)]
    cause = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    if isinstance(error, ModuleNotFoundError):
        cause += "; list its package under dependencies, in a '# /// script' block"
    return f"{own[-1] if own else entry}: {cause}".replace(folder + os.sep, "")


def main() -> None:
    frames = _Frames()
    setup = json.loads(frames.incoming.readline())
    frames.max_bytes = setup["max_bytes"]
    try:
        service = _start_service(setup)
        frames.send({"ready": service.describe()})
    except BaseException as error:
        frames.send({"fault": _explain(error, setup["folder"], setup["entry"])})
    else:
        _Server(frames, service.handle).run()
    finally:
        # A tool's own threads must not keep the process alive.
        os._exit(0)
