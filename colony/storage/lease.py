"""One daemon per root. The kernel drops the lock when its holder dies, so none goes stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

LEASE_FILE = "colony.lock"


class LeaseError(Exception):
    pass


@contextmanager
def lease(root: Path) -> Iterator[None]:
    if pid := _foreign_holder(root):
        raise LeaseError(f"meclaw is running in {root} (pid {pid}); stop it first")
    path = root / LEASE_FILE
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise LeaseError(f"{path}: {error.strerror}") from None
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            # The file names the holder, but someone may delete it. The folder stays.
            for lock in (descriptor, folder):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 32).decode(errors="replace").strip() or "unknown"
            raise LeaseError(f"a colony is already running in {root} (pid {holder})") from None
        os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
        yield
    finally:
        os.close(folder)
        os.close(descriptor)


def _foreign_holder(root: Path) -> int | None:
    """meclaw's lease names its holder by pid and start time, the 22nd field of its `stat`."""
    try:
        holder = orjson.loads((root / "colony.db-lease" / "holder.json").read_bytes())
        pid = int(holder["pid"])
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return pid if fields[0] != "Z" and fields[19] == str(holder["start_id"]) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
