"""Forgetting what is older than a cutoff. Dead letters, and what they point to, always stay."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import apsw

from colony.storage.blobs import JSON, BlobStore

BATCH = 2000

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def old_rows(connection: apsw.Connection, cutoff: int, after: tuple[int, int]) -> list[Any]:
    """The next (created_at, seq, trace id, whether the trace goes on) before `cutoff`."""
    return connection.execute(
        "SELECT created_at, seq, trace_id, (SELECT created_at FROM message_log"
        "  WHERE trace_id = old.trace_id ORDER BY seq DESC LIMIT 1) >= ?1"
        "  OR EXISTS (SELECT 1 FROM deferred WHERE trace_id = old.trace_id)"
        " FROM message_log AS old WHERE created_at < ?1 AND (created_at, seq) > (?2, ?3)"
        " ORDER BY created_at, seq LIMIT ?4",
        (cutoff, *after, BATCH),
    ).fetchall()


def delete_rows(connection: apsw.Connection, seqs: str) -> int:
    connection.execute(
        "DELETE FROM message_log WHERE seq IN (SELECT value FROM json_each(?))", (seqs,)
    )
    return connection.changes()


def delete_keys(connection: apsw.Connection, cutoff: int) -> None:
    connection.execute("DELETE FROM used_keys WHERE created_at < ?", (cutoff,))


def delete_usage(connection: apsw.Connection, cutoff: int) -> None:
    connection.execute("DELETE FROM unlogged_usage WHERE created_at < ?", (cutoff,))


def delete_blobs(connection: apsw.Connection, blobs: BlobStore, cutoff: int) -> int:
    """Those written before `cutoff` that no remaining message names, even through another blob."""
    files = (path for path in blobs.folder.glob("*") if path.stat().st_mtime < cutoff)
    return _delete_unnamed(connection, blobs, files)


def delete_blobs_of(connection: apsw.Connection, blobs: BlobStore, payloads: Iterable[str]) -> int:
    """Those that these payloads of deleted messages name, and no remaining message does."""
    named = set(_reached(blobs, (id_ for text in payloads for id_ in _UUID.findall(text))))
    files = (path for path in blobs.folder.glob("*") if path.name[:36] in named)
    return _delete_unnamed(connection, blobs, files if named else ())


def _reached(blobs: BlobStore, ids: Iterable[str]) -> Iterator[str]:
    waiting, seen = set(ids), set[str]()
    while waiting:
        seen.add(blob_id := waiting.pop())
        yield blob_id
        if (found := blobs.read(blob_id, only=JSON)) is not None:
            waiting |= set(_UUID.findall(found[1].decode(errors="replace"))) - seen


def _delete_unnamed(connection: apsw.Connection, blobs: BlobStore, files: Iterable[Path]) -> int:
    old: dict[str, list[Path]] = {}
    for path in files:
        if _UUID.match(path.name):
            old.setdefault(path.name[:36], []).append(path)
    for blob_id in _reached(blobs, _named(connection) if old else ()):
        old.pop(blob_id, None)
        if not old:
            break
    for paths in old.values():
        # The sidecar sorts last and goes first, so no blob is ever half there.
        for path in sorted(paths, reverse=True):
            with suppress(FileNotFoundError):
                path.unlink()
    return len(old)


def _named(connection: apsw.Connection) -> Iterator[str]:
    rows: Any = connection.execute(
        "SELECT body_payload FROM message_log WHERE body_kind = 'blob'"
        " OR instr(body_payload, 'blob_id') OR instr(body_payload, 'text_id')"
        " OR instr(body_payload, 'messages_id')"
        " UNION ALL SELECT message_json ->> 'body_payload' FROM dead_letters"
        " UNION ALL SELECT message_json ->> 'body_payload' FROM waiting"
        " UNION ALL SELECT message_json ->> 'body_payload' FROM deferred"
    )
    for (text,) in rows:
        yield from _UUID.findall(text or "")
