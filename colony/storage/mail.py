"""The rows of the journal that hold messages, to and from their values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import apsw
import orjson

from colony.model.address import COLONY, Address
from colony.model.json import dumps
from colony.model.message import EXTERNAL, Body, DeadLetter, Message, OpenCall, Role, as_late

_MESSAGE = (
    "id, trace_id, parent_message_id, from_path, to_path, reply_to, ttl, headers, body_kind,"
    " body_payload, created_at, role, answers"
)
_SELECT_DELIVERY = (
    f"SELECT d.seq, size, redacted, starts, extra, {_MESSAGE}"
    " FROM deliveries d CROSS JOIN message_log USING (seq) WHERE"
)


class Progress(NamedTuple):
    """What a message has been through, if it has waited for a time or for a person."""

    first_id: str = ""
    attempt: int = 0
    key: int | None = None  # which it holds while it waits
    approved: str | None = None  # the version of the cell that a person was asked about
    deferred: bool = False


FRESH = Progress()


class StoredDelivery(NamedTuple):
    seq: int
    message: Message
    size: int
    redacted: bool
    starts: int
    progress: Progress


def headers_json(message: Message) -> str:
    return orjson.dumps({"context": message.context, "hop": message.hop}).decode()


def log_row(seq: int, message: Message, headers: str, emitted: str | None) -> tuple[Any, ...]:
    """The values for `journal.LOG_COLUMNS`."""
    id_, trace_id, parent_id, sender, target, reply_to, ttl, _, _, body, at, role, _, answers = (
        message
    )
    blob_id = body.blob_id
    return (
        seq, id_, trace_id, parent_id, ttl, sender if parent_id else EXTERNAL, target, reply_to,
        headers, "blob" if blob_id else "inline", blob_id or body.text, at, role, emitted, answers,
    )  # fmt: skip


def extra_json(message: Message, progress: Progress) -> str | None:
    if not message.calls and progress is FRESH:
        return None
    return dumps([list(map(tuple, message.calls)), None if progress is FRESH else tuple(progress)])


def read_extra(stored: str) -> tuple[tuple[OpenCall, ...], Progress]:
    calls, progress = orjson.loads(stored)
    return tuple(map(OpenCall.from_json, calls)), Progress(*progress) if progress else FRESH


def emissions(connection: apsw.Connection, count: int) -> Any:
    """A cursor, newest first: id, emitter (null if from outside), first target, own headers."""
    return connection.execute(
        "SELECT id, reply_to, to_path, iif(emitted_headers = '', headers, emitted_headers)"
        " FROM message_log WHERE emitted_headers IS NOT NULL ORDER BY seq DESC LIMIT ?",
        (count,),
    )


def unrouted_emissions(connection: apsw.Connection, count: int) -> Any:
    """Like `emissions`, for those that no edge took."""
    return connection.execute(
        "SELECT message_id, sender_path, sender_path, message_json -> 'headers' FROM dead_letters"
        " WHERE error_code = 'no_route' AND message_id IS NOT NULL ORDER BY id DESC LIMIT ?",
        (count,),
    )


def unfinished(
    connection: apsw.Connection, cell_id: str, after: int, upto: int, rows: int, size: int
) -> tuple[list[StoredDelivery], int]:
    """A cell's next deliveries, as many as fit `rows` and `size`, and the seq they cover up to."""
    found: list[StoredDelivery] = []
    cursor: Any = connection.execute(
        f"{_SELECT_DELIVERY} d.seq > ? AND d.seq <= ? AND cell_id = ? ORDER BY d.seq",
        (after, upto, cell_id),
    )
    for row in cursor:
        found.append(delivery := _delivery(*row))
        size -= delivery.size
        if len(found) >= rows or size <= 0:
            cursor.close()
            return found, delivery.seq
    return found, upto


def deliveries_at(connection: apsw.Connection, seqs: Sequence[int]) -> list[StoredDelivery]:
    chosen = "d.seq IN (SELECT value FROM json_each(?))"
    rows: Any = connection.execute(f"{_SELECT_DELIVERY} {chosen}", (dumps(seqs),))
    return [_delivery(*row) for row in rows]


def first_answer(connection: apsw.Connection, trace_id: str, call_id: str) -> Message | None:
    row: Any = connection.execute(
        f"SELECT {_MESSAGE} FROM message_log WHERE trace_id = ? AND answers = ?"
        " ORDER BY seq LIMIT 1",
        (trace_id, call_id),
    ).get
    return _message(*row) if row else None


def _delivery(
    seq: int, size: int, redacted: int, starts: int, extra: str | None, *row: Any
) -> StoredDelivery:
    calls, progress = read_extra(extra) if extra else ((), FRESH)
    message = _message(*row)._replace(calls=calls) if calls else _message(*row)
    return StoredDelivery(seq, message, size, bool(redacted), starts, progress)


def _message(
    id_: str,
    trace_id: str,
    parent_id: str | None,
    sender: str,
    target: str,
    reply_to: str | None,
    ttl: int,
    headers: str,
    kind: str,
    payload: str,
    created_at: int,
    role: str | None,
    answers: str | None,
) -> Message:
    parsed = orjson.loads(headers)
    if parent_id is None and role is None:
        # The log shows the start of any trace as external, but only ingress stamps a role.
        sender = reply_to or COLONY
    return Message(
        id_,
        trace_id,
        parent_id,
        sender,
        Address(target),
        Address(reply_to) if reply_to else None,
        ttl,
        parsed["context"],
        parsed["hop"],
        Body.stored(kind, payload),
        created_at,
        Role(role) if role else None,
        (),
        answers,
    )


def mark_started(connection: apsw.Connection, seq: int) -> None:
    connection.execute("UPDATE deliveries SET starts = starts + 1 WHERE seq = ?", (seq,))


def forward_mail(
    connection: apsw.Connection, forward: Mapping[str, str], upto: int = 2**63 - 1
) -> None:
    """Hand the unfinished deliveries and the pause of each cell id to the id that it maps to."""
    if forward:
        pairs = dumps({str(old): new for old, new in forward.items()})
        connection.execute(
            "UPDATE deliveries SET cell_id = moved.value FROM json_each(?) AS moved"
            " WHERE cell_id = moved.key AND seq <= ?",
            (pairs, upto),
        )
        connection.execute(
            "UPDATE deferred SET node_id = moved.value FROM json_each(:pairs) AS moved"
            " WHERE node_id = moved.key;"
            "REPLACE INTO successors SELECT key, value FROM json_each(:pairs)",
            {"pairs": pairs},
        )
        lift = "DELETE FROM pauses WHERE node_id IN (SELECT key FROM json_each(?)) RETURNING *"
        paused: Any = connection.execute(lift, (pairs,)).fetchall()
        connection.executemany("REPLACE INTO pauses VALUES (?)", [(forward[c],) for (c,) in paused])


def after_moves(address: Address, moves: Sequence[tuple[Address, Address]]) -> Address:
    for source, target in moves:
        if source.contains(address):
            address = address.rebase(source, target)
    return address


def move_parked(connection: apsw.Connection, moves: Sequence[tuple[Address, Address]]) -> None:
    """Readdress the mail that waits for the empty slots of hives that have moved."""
    if not moves:
        return
    slots: Any = connection.execute("SELECT id, queue FROM waiting WHERE kind = 'parked'")
    rows = [(after_moves(Address(slot), moves), slot, id_) for id_, slot in slots]
    connection.executemany(
        "UPDATE waiting SET queue = ?1, message_json = json_set(message_json, '$.target', ?1)"
        " WHERE id = ?2",
        [(new, id_) for new, old, id_ in rows if new != old],
    )


def insert_dead_letter(connection: apsw.Connection, dead: DeadLetter, redacted: bool) -> None:
    # Its death has answered its calls, so what comes of a redrive is a late answer.
    message = as_late(dead.message)
    connection.execute(
        "INSERT INTO dead_letters (sender_path, original_target, resolved_target, error_code,"
        " trace_id, created_at, message_json, detail, message_id, redacted)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            dead.sender,
            message.target,
            message.target,
            dead.cause.value,
            message.trace_id,
            message.created_at,
            dumps(message.to_json()),
            # An exception's text can hold anything, and SQLite takes only valid UTF-8.
            dead.detail and dead.detail.encode(errors="replace").decode(),
            message.id,
            redacted,
        ),
    )


def insert_waiting(
    connection: apsw.Connection, id_: int, kind: str, queue: str, message: Message
) -> None:
    row = (id_, kind, queue, dumps(message.to_json()))
    connection.execute("INSERT INTO waiting VALUES (?, ?, ?, ?)", row)


def delete_waiting(connection: apsw.Connection, id_: int) -> None:
    connection.execute("DELETE FROM waiting WHERE id = ?", (id_,))


def set_paused(connection: apsw.Connection, node_id: str, paused: bool) -> None:
    sql = "REPLACE INTO pauses VALUES (?)" if paused else "DELETE FROM pauses WHERE node_id = ?"
    connection.execute(sql, (node_id,))


def first_use(connection: apsw.Connection, scope: str, key: str) -> list[str] | None:
    """The message ids that an idempotency key gave, if it has been used."""
    find = "SELECT message_ids FROM used_keys WHERE scope = ? AND key = ?"
    stored = connection.execute(find, (scope, key)).get
    return None if stored is None else list(orjson.loads(stored))


def use_key(connection: apsw.Connection, scope: str, key: str, ids: list[str], now: int) -> None:
    connection.execute("INSERT INTO used_keys VALUES (?, ?, ?, ?)", (scope, key, dumps(ids), now))


def close_call(connection: apsw.Connection, call_id: str, cancelled: bool) -> None:
    connection.execute("REPLACE INTO closed_calls VALUES (?, ?)", (call_id, cancelled))


def forget_call(connection: apsw.Connection, call_id: str) -> None:
    connection.execute("DELETE FROM closed_calls WHERE id = ?", (call_id,))
