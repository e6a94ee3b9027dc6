"""A project as a value: the files that a deploy sends, and that an export gets back."""

from __future__ import annotations

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import cached_property

import orjson
from attrs import field, frozen

from colony.model.faults import Faults, Reader, pointer_to
from colony.model.json import Json, JsonObject
from colony.model.settings import MIB
from colony.model.violation import Violation

MAIN, TEMPLATES = "main", "templates"
SETTINGS, CHECKS = "colony.json", "checks.py"
FOLDERS, TOP_FILES = (MAIN, TEMPLATES), (SETTINGS, CHECKS)

MAX_FILE_BYTES = 32 * MIB
# It travels as one JSON document, and parsing that can take six times its size.
MAX_PROJECT_BYTES = 48 * MIB
MAX_FILES = 50_000

# Secrets, data, and what editors and interpreters leave behind.
_NOT_SOURCE = re.compile(r"\..*|__pycache__|.*~|#.*#|(cell|colony)\.db(-wal|-shm|-journal)?", re.S)
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|[^/]{256}|//|/$")
_HIDDEN = re.compile(rf"/({_NOT_SOURCE.pattern.replace('.*', '[^/]*')})(/|$)")


def is_source(name: str) -> bool:
    """Whether a file or folder of this name belongs to a project."""
    return not _NOT_SOURCE.fullmatch(name)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@frozen(slots=False)
class Bundle:
    files: Mapping[str, bytes] = field(repr=False)  # by path in the project, with `/`
    commit: str | None = None

    @cached_property
    def digests(self) -> dict[str, str]:
        return {path: sha256(content) for path, content in self.files.items()}

    @cached_property
    def listing(self) -> bytes:
        """Its digest names the whole source."""
        return orjson.dumps(self.digests, option=orjson.OPT_SORT_KEYS)

    @cached_property
    def id(self) -> str:
        return sha256(self.listing)

    def contents(self) -> dict[str, bytes]:
        """All that `id` leads to, by digest."""
        found = {self.digests[path]: content for path, content in self.files.items()}
        return found | {self.id: self.listing}

    def mutation(self, *, prune: bool = False) -> JsonObject:
        """The document that deploys it, to a colony that has its `contents`."""
        return {"deploy": {"source": self.id, "commit": self.commit, "prune": prune}}

    def to_json(self) -> JsonObject:
        files = {path: _encoded(content) for path, content in sorted(self.files.items())}
        return {"files": files, "commit": self.commit}

    @classmethod
    def from_json(cls, document: Json) -> Bundle:
        """Raises `Faults`."""
        faults: list[Violation] = []
        top, files = Reader(document, "", faults), {}
        commit, given = top.get("commit", str), top.require("files", dict)
        if commit is not None and not re.fullmatch(r"[\w.+-]{1,100}", commit, re.ASCII):
            top.fault("commit", "expected the id of a commit")
        if len(given) > MAX_FILES:
            top.fault("files", f"a project may have at most {MAX_FILES} files")
            raise Faults(faults)
        for path, value in given.items():
            content = _decoded(value)
            if content is None:
                problem: str | None = 'expected text, or {"base64": "..."}'
            else:
                files[path], problem = content, file_fault(path, len(content))
            if problem:
                faults.append(Violation("schema", pointer_to("/files", path[:1024]), problem))
        if sum(map(len, files.values())) > MAX_PROJECT_BYTES:
            top.fault("files", f"a project may have at most {MAX_PROJECT_BYTES // MIB} MiB")
        if faults:
            raise Faults(faults[:100])
        return cls(files, commit)


def file_fault(path: str, size: int) -> str | None:
    """Why a project cannot hold this file."""
    if len(path) > 1024 or _UNUSABLE.search(path):
        return "its name is too long, is not UTF-8 or holds a control character. Rename it."
    if not (path in TOP_FILES or path.startswith((f"{MAIN}/", f"{TEMPLATES}/"))):
        return f"a project holds only {MAIN}/, {TEMPLATES}/, {SETTINGS} and {CHECKS}"
    if _HIDDEN.search(path):
        return "hidden files and databases are never deployed. Leave it out."
    if size > MAX_FILE_BYTES:
        return f"is larger than {MAX_FILE_BYTES // MIB} MiB. Keep it outside the project."
    return None


def _encoded(content: bytes) -> Json:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(content).decode()}


def _decoded(value: Json) -> bytes | None:
    try:
        match value:
            case str():
                return value.encode()
            case {"base64": str(text)}:
                return b64decode(text, validate=True)
    except ValueError:
        pass
    return None
