"""Files that are part of a node: a `config.json` names one, and its text stands for a param.

The text is inlined when the config is read, so plans, history and undo see a plain param.
"""

import posixpath
from collections.abc import Callable

from attrs import frozen

from colony.model.faults import Faults
from colony.model.json import JsonObject
from colony.model.violation import Violation


@frozen
class Inlined:
    key: str  # names the file
    param: str  # gets its text
    rivals: tuple[str, ...] = ()  # other params that say the same
    cell_type: str | None = None  # if set, `key` is a param of that type, and not a top-level key

    def file_in(self, document: JsonObject) -> object:
        if self.cell_type is None:
            return document.get(self.key)
        cell, params = document.get("cell"), document.get("params")
        applies = isinstance(cell, dict) and cell.get("type") == self.cell_type
        return params.get(self.key) if applies and isinstance(params, dict) else None

    def inline(self, document: JsonObject, read: Callable[[str], bytes | None]) -> JsonObject:
        if (file := self.file_in(document)) is None:
            return document
        params = document.get("params", {})
        if not isinstance(file, str) or not isinstance(params, dict):
            problem = "must be a file name, and params an object"
        elif rival := next((key for key in (self.param, *self.rivals) if key in params), None):
            problem = f"stands beside params.{rival}; keep one of them"
        elif (content := read(posixpath.normpath(file))) is None:
            problem = f"there is no readable file '{file}' in this folder"
        else:
            try:
                text = content.decode("utf-8-sig").replace("\r\n", "\n")
            except UnicodeDecodeError:
                problem = f"'{file}' is not UTF-8; save it as UTF-8"
            else:
                if self.cell_type is None:
                    return _without(document, self.key) | {"params": params | {self.param: text}}
                return document | {"params": _without(params, self.key) | {self.param: text}}
        pointer = f"/{self.key}" if self.cell_type is None else f"/params/{self.key}"
        raise Faults([Violation("schema", pointer, problem)])

    def naming(self, file: object, document: JsonObject) -> JsonObject:
        """The inverse of `inline`."""
        params = _without(document["params"], self.param)
        if self.cell_type is None:
            return document | {self.key: file, "params": params}
        return document | {"params": {self.key: file} | params}


_INLINED = (
    Inlined("script_file", "script_inline", rivals=("script_path",)),
    Inlined("instructions_file", "instructions", cell_type="agent"),
)


def inline_script(document: JsonObject, read: Callable[[str], bytes | None]) -> JsonObject:
    """`read` gives the file at a path relative to the document, if it may. Raises `Faults`."""
    for rule in _INLINED:
        document = rule.inline(document, read)
    return document


def naming_files(document: JsonObject, written: JsonObject, inlined: JsonObject) -> JsonObject:
    """A node's next config, which goes on naming each file whose text it has left alone.

    `written` is the config that stands on disk, and `inlined` is what that reads as.
    """
    for rule in _INLINED:
        file, text = rule.file_in(written), (document.get("params") or {}).get(rule.param)
        if file is not None and text == inlined["params"][rule.param]:
            document = rule.naming(file, document)
    return document


def _without(source: JsonObject, key: str) -> JsonObject:
    return {name: value for name, value in source.items() if name != key}
