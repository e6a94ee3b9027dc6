"""Looking at a long-running cell from outside: its health, its processes and what it leaks."""

import json
from pathlib import Path

import trio


async def eventually(probe, patience=60):
    """The first true result of `probe`, for state that raises no event."""
    with trio.fail_after(patience):
        while not (found := probe()):
            await trio.sleep(0.02)
    return found


def trouble(colony, address="/cell"):
    """The reason that `/health` gives for the cell, if it gives one."""
    causes = {entry["path"]: entry["cause"] for entry in colony.runtime.status.health()["trouble"]}
    assert address in colony.runtime.topology.nodes
    return causes.get(address)


async def troubled(colony, words):
    return await eventually(lambda: words in (trouble(colony) or "") and trouble(colony))


async def recovered(colony):
    await eventually(lambda: not trouble(colony))


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def leaks(root, secrets, *texts):
    """Where a secret stands, among `texts` and all files under `root` but `.env`."""
    files = [path for path in root.rglob("*") if path.is_file() and path.name != ".env"]
    assert any(path.name == "colony.db" for path in files)
    places = {str(path): path.read_bytes() for path in files}
    places |= {f"text {n}": json.dumps(text, default=str).encode() for n, text in enumerate(texts)}
    return [place for place, held in places.items() if any(s.encode() in held for s in secrets)]
