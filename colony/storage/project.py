"""A project's folder, to and from a bundle. Every function blocks."""

import os
import stat
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from colony.model.bundle import (
    FOLDERS,
    MAIN,
    MAX_FILES,
    MAX_PROJECT_BYTES,
    TOP_FILES,
    Bundle,
    file_fault,
    is_source,
)
from colony.model.settings import MIB
from colony.model.template import CONFIG
from colony.storage.problems import Problem, Problems, unreadable


def read_project(folder: Path) -> Bundle:
    """Raises `Problems`."""
    if not (folder / MAIN / CONFIG).exists():
        problem = f"is no project: it has no {MAIN}/{CONFIG}. Make one with `colony init DIR`."
        raise Problems([Problem(str(folder), "", problem)])
    return Bundle(read_files(folder), git_commit(folder))


def read_files(folder: Path) -> dict[str, bytes]:
    """All the source that the folder holds, which may be none. Raises `Problems`."""
    files: dict[str, bytes] = {}
    problems: list[Problem] = []
    top, total = os.path.realpath(folder), 0
    for name, path, size in _walk(top, top, "", (top,), problems) if folder.exists() else ():
        total += size
        if fault := file_fault(name, size):
            problems.append(Problem(os.fsencode(name).decode(errors="replace"), "", fault))
            total -= size
        elif total > MAX_PROJECT_BYTES or len(files) >= MAX_FILES:
            limit = f"{MAX_FILES} files and {MAX_PROJECT_BYTES // MIB} MiB"
            problem = f"a project may have at most {limit}. Keep data outside of it."
            raise Problems([*problems, Problem(name, "", problem)])
        else:
            try:
                with open(path, "rb") as file:
                    files[name] = file.read()
            except OSError as error:
                problems.append(unreadable(name, error))
    if problems:
        raise Problems(problems)
    return files


def _walk(
    top: str, folder: str, prefix: str, above: tuple[str, ...], problems: list[Problem]
) -> Iterator[tuple[str, str, int]]:
    """The name in the project, the real path and the size of each file."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        problems.append(unreadable(prefix or folder, error))
        return
    if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
        return
    for entry in entries:
        if not (is_source(entry.name) if prefix else entry.name in (*FOLDERS, *TOP_FILES)):
            continue
        name, path = prefix + entry.name, entry.path
        if entry.is_symlink():
            path = os.path.realpath(path)
            if fault := _link_fault(top, path, above):
                problems.append(Problem(name, "", fault))
                continue
        try:
            status = entry.stat()
        except OSError as error:
            problems.append(unreadable(name, error))
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(top, path, f"{name}/", (*above, path), problems)
        elif stat.S_ISREG(status.st_mode):
            yield name, path, status.st_size


def _link_fault(top: str, target: str, above: Collection[str]) -> str | None:
    if not Path(target).is_relative_to(top):
        return "is a link that leaves the project. Put a copy in its place."
    if not all(map(is_source, Path(target).relative_to(top).parts)):
        return "is a link to a hidden file or a database, which is never deployed. Remove it."
    if target in above:
        return "is a link to a folder that holds it. Remove it."
    return None


def git_commit(folder: Path) -> str | None:
    """With `-dirty` if the source differs from it. None without git or a commit."""

    def git(*arguments: str) -> str:
        command = ("git", "--no-optional-locks", "-C", str(folder), *arguments)
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode()

    with suppress(OSError, ValueError, subprocess.SubprocessError):
        commit = git("rev-parse", "--verify", "HEAD").strip()
        changed = git("status", "--porcelain", "--", *FOLDERS, *TOP_FILES)
        return f"{commit}-dirty" if changed else commit
    return None


def write_files(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """None deletes a file, and the folders that are then empty. Raises `OSError`."""
    for name, content in sorted(files.items(), key=lambda item: item[1] is not None):
        path = folder / name
        if content is None:
            path.unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name[:200]}.export")
            draft.write_bytes(content)
            if path.exists():
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            draft.replace(path)
