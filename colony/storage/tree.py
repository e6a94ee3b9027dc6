"""Reading the tree: which folders are nodes, and what their files say. Every function blocks."""

import os
import stat
from pathlib import Path

import apsw

from colony.model.address import ROOT, Address
from colony.model.faults import Faults, parse_object
from colony.model.json import JsonObject
from colony.model.script_file import inline_script, naming_files
from colony.model.settings import Settings
from colony.model.template import CONFIG
from colony.mutation.facts import Folder
from colony.mutation.probes import checked_settings
from colony.storage.layout import Layout, is_skipped
from colony.storage.problems import Problem, Problems, in_file, unreadable

CELL_DB = "cell.db"


def find_nodes(layout: Layout, warnings: list[Problem]) -> list[Address]:
    """Every folder with a `config.json`, parents first.

    A link is followed only to a node, and only once, so a cell's workspace can link anywhere.
    """
    found, waiting = [], [(ROOT, str(layout.main))]
    linked = {os.path.realpath(layout.main)}
    elsewhere = {str(layout.templates), str(layout.blobs)}
    while waiting:
        address, folder = waiting.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            warnings.append(unreadable(layout.shown(Path(folder)), error))
            continue
        for entry in entries:
            if entry.name == CONFIG:
                found.append(address)
            elif (address == ROOT and is_skipped(entry.name)) or entry.path in elsewhere:
                continue
            elif entry.is_dir(follow_symlinks=False) or _links_to_new_node(entry, linked):
                child = Address(f"{address.rstrip('/')}/{entry.name}")
                waiting.append((child, entry.path))
    return found


def _links_to_new_node(entry: os.DirEntry[str], linked: set[str]) -> bool:
    if not (entry.is_symlink() and os.path.isfile(f"{entry.path}/{CONFIG}")):
        return False
    target = os.path.realpath(entry.path)
    if target in linked or Path(entry.path).parent.resolve().is_relative_to(target):
        return False
    linked.add(target)
    return True


def read_document(path: Path, file: str) -> JsonObject:
    """The JSON object at `path`, or `Problems` under the name `file`."""
    try:
        return parse_object(path.read_bytes())
    except OSError as error:
        raise Problems([unreadable(file, error)]) from None
    except Faults as error:
        raise Problems(in_file(file, error.violations)) from None


def read_config(directory: Path, file: str) -> JsonObject:
    """A node's `config.json` with its files inlined, or `Problems` that name `file`."""

    def read(script: str) -> bytes | None:
        try:
            return None if script.startswith(("/", "../")) else (directory / script).read_bytes()
        except (OSError, ValueError):
            return None

    try:
        return inline_script(read_document(directory / CONFIG, file), read)
    except Faults as error:
        raise Problems(in_file(file, error.violations)) from None


def as_written(document: JsonObject, directory: Path) -> JsonObject:
    """A new config for a node, which goes on naming a file whose text is the same."""
    try:
        written, inlined = read_document(directory / CONFIG, CONFIG), read_config(directory, CONFIG)
    except Problems:
        return document
    return naming_files(document, written, inlined)


def read_settings(layout: Layout) -> Settings:
    if not os.path.lexists(layout.settings):
        return Settings()
    try:
        return checked_settings(read_document(layout.settings, layout.settings.name))
    except Faults as error:
        raise Problems(in_file(layout.settings.name, error.violations)) from None


def folder_at(layout: Layout, address: Address) -> Folder | None:
    path = layout.directory(address)
    try:
        mode = path.lstat().st_mode
    except (OSError, ValueError):
        return None
    if not (stat.S_ISDIR(mode) or os.path.isfile(path / CONFIG)):
        return Folder(is_directory=False)
    try:
        document = read_config(path, CONFIG)
    except Problems:
        document = None
    return Folder(document, os.path.exists(path / CELL_DB))


def peek(path: Path) -> apsw.Connection:
    """Open a database to read it, without making the two files that go with a write-ahead log."""
    query = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    connection = apsw.Connection(f"{path.as_uri()}?{query}", flags=flags)
    connection.set_busy_timeout(5000)
    return connection
