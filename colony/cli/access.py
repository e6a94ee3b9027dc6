"""How client commands find the address and the token of the `serve` that runs their project."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

STATE = ".colony"
# In a folder of their own, which a backup leaves out.
TOKENS, CLIENT = Path("access", "tokens"), Path("access", "client.json")


class Served(NamedTuple):
    api: str
    token: str | None


def running(project: Path | None = None) -> Iterator[Served]:
    """That of `project`, of this folder and those above it, and then of those just below."""
    here = Path(project or ".").resolve()
    with suppress(OSError):
        for folder in (here, *here.parents):
            yield from _read(folder)
        if project is None:
            for folder in sorted(here.iterdir()):
                yield from _read(folder)
        else:
            yield from running()


def _read(project: Path) -> Iterator[Served]:
    """Only a file of our own that names this machine counts, since a clone can bring any file."""
    with suppress(OSError, ValueError, TypeError, LookupError):
        path = project / STATE / CLIENT
        said, owner = json.loads(path.read_bytes()), path.stat().st_uid
        os.kill(said["pid"], 0)  # After a kill, the file is still there.
        local = ip_address(urlsplit(f"//{said['api']}").hostname or "").is_loopback
        if local and os.getuid() in (owner, 0):
            yield Served(said["api"], said["token"])
