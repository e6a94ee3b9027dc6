"""What was asked and answered, in `cell.db`. The answers of many turns share one transaction."""

import secrets
from typing import NamedTuple

import apsw
import trio

from cells.chat.errors import Failure
from colony.cell import CellContext, Erasure, dumps

PAGE = 200

# No client waits for a write, so the writer can afford to wait for more rows.
_GATHER_SECONDS = 0.02
_READ_SECONDS = 10

_SCHEMA = """
CREATE TABLE IF NOT EXISTS turns (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, channel TEXT NOT NULL,
    user_id TEXT NOT NULL, question TEXT, text TEXT NOT NULL, error_code TEXT,
    finish_reason TEXT NOT NULL, tokens_prompt INTEGER NOT NULL,
    tokens_completion INTEGER NOT NULL, late INTEGER NOT NULL, created_at INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS turns_by_channel ON turns (channel);
CREATE TABLE IF NOT EXISTS long_questions (
    id TEXT PRIMARY KEY, channel TEXT NOT NULL, user_id TEXT NOT NULL, question TEXT NOT NULL);
"""
_COLUMNS = (
    "id, channel, user_id, question, text, error_code, finish_reason, tokens_prompt, "
    "tokens_completion, late, created_at"
)
_INSERT = f"""
INSERT OR IGNORE INTO turns ({_COLUMNS}) VALUES (?1, ?2, ?3,
    coalesce(?4, (SELECT question FROM long_questions WHERE id = ?1)),
    ?5, ?6, ?7, ?8, ?9, ?10, ?11)
"""


class Answer(NamedTuple):
    id: str  # of the turn; a late answer has its own
    channel: str
    user_id: str
    question: str | None
    text: str
    error_code: str | None = None
    finish_reason: str = "stop"
    tokens_prompt: int = 0
    tokens_completion: int = 0
    late: bool = False
    created_at: int = 0


def create(connection: apsw.Connection) -> None:
    connection.execute(_SCHEMA)
    first = "INSERT OR IGNORE INTO meta VALUES ('signing_key', ?), ('visitor_turns', '0 0')"
    connection.execute(first, (secrets.token_hex(32),))


def erase(connection: apsw.Connection, erasure: Erasure) -> int:
    before, whose = connection.total_changes(), (dumps([*erasure.channels]), erasure.user_id)
    for table in ("turns", "long_questions"):
        connection.execute(
            f"DELETE FROM {table} WHERE channel IN (SELECT value FROM json_each(?)) OR user_id = ?",
            whose,
        )
    return connection.total_changes() - before


class Transcripts:
    def __init__(self, context: CellContext) -> None:
        self._context = context
        self._unwritten: dict[str, Answer] = {}
        self._spent: tuple[int, int] | None = None
        self._due, self._hurry = trio.Event(), trio.Event()
        self._next = self._last = trio.Event()  # set once the next batch, or the newest row, is in
        self._watchers: dict[str, set[trio.Event]] = {}
        self.watching = 0

    async def signing_key(self) -> bytes:
        return bytes.fromhex(await self._meta("signing_key"))

    async def visitor_turns(self) -> tuple[int, int]:
        day, turns = (await self._meta("visitor_turns")).split()
        return int(day), int(turns)

    def note_visitor_turns(self, spent: tuple[int, int]) -> None:
        self._spent = spent
        self._due.set()

    async def keep_question(self, id_: str, channel: str, user_id: str, question: str) -> None:
        sql, row = (
            "REPLACE INTO long_questions VALUES (?, ?, ?, ?)",
            (id_, channel, user_id, question),
        )
        await self._context.db.write(lambda c: c.execute(sql, row).get)

    async def add(self, answer: Answer) -> None:
        """Returns once it is committed. Readers see it from the moment of the call."""
        self._unwritten[answer.id] = answer
        self._last = self._next
        self._due.set()
        for changed in self._watchers.get(answer.channel, ()):
            changed.set()
        await self._last.wait()

    async def find(self, id_: str) -> Answer | None:
        if answer := self._unwritten.get(id_):
            return answer
        sql = f"SELECT {_COLUMNS} FROM turns WHERE id = ?"
        row = await self._context.db.read(lambda c: c.execute(sql, (id_,)).get)
        return Answer(*row) if row else None

    async def read(self, channel: str, after: int | None) -> list[tuple[int, Answer]]:
        """A page of numbered answers: those that follow `after`, or else the newest."""
        if self._unwritten:
            self._hurry.set()
            with trio.move_on_after(_READ_SECONDS) as patience:
                await self._last.wait()
            if patience.cancelled_caught:
                raise Failure(503, "unavailable", "The conversation cannot be read just now.")
        sql = f"""SELECT seq, {_COLUMNS} FROM turns WHERE channel = ? AND seq > ?
            ORDER BY seq {"DESC" if after is None else "ASC"} LIMIT {PAGE}"""
        rows = await self._context.db.read(lambda c: sorted(c.execute(sql, (channel, after or 0))))
        return [(row[0], Answer(*row[1:])) for row in rows]

    async def await_more(self, channel: str, after: int) -> None:
        """Returns once the conversation has an answer that follows `after`."""
        watchers, changed = self._watchers.setdefault(channel, set()), trio.Event()
        watchers.add(changed)
        self.watching += 1
        try:
            if not await self.read(channel, after):
                await changed.wait()
        finally:
            self.watching -= 1
            watchers.remove(changed)
            if not watchers:
                del self._watchers[channel]

    async def write_forever(self) -> None:
        while True:
            await self._due.wait()
            with trio.move_on_after(_GATHER_SECONDS):
                await self._hurry.wait()
            answers, spent, written = list(self._unwritten.values()), self._spent, self._next
            self._due, self._hurry, self._next = trio.Event(), trio.Event(), trio.Event()
            self._spent = None
            await self._write(answers, spent)
            for answer in answers:
                self._unwritten.pop(answer.id, None)
            written.set()

    async def _write(self, answers: list[Answer], spent: tuple[int, int] | None) -> None:
        def write(connection: apsw.Connection) -> None:
            connection.executemany(_INSERT, answers)
            moved = [(answer.id,) for answer in answers if answer.question is None]
            connection.executemany("DELETE FROM long_questions WHERE id = ?", moved)
            if spent:
                sql = "REPLACE INTO meta VALUES ('visitor_turns', ? || ' ' || ?)"
                connection.execute(sql, spent)

        while True:
            try:
                await self._context.db.write(write)
            except apsw.Error as error:
                self._context.unhealthy(f"cell.db cannot be written: {error}")
                await trio.sleep(1)
            else:
                self._context.healthy()
                return

    async def _meta(self, key: str) -> str:
        sql = "SELECT value FROM meta WHERE key = ?"
        return str(await self._context.db.read(lambda c: c.execute(sql, (key,)).get))
