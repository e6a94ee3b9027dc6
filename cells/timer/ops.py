"""add, modify, remove and trigger. Each runs in one transaction and refuses with `CellError`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar
from uuid import UUID

import apsw
from attrs import evolve, frozen

from cells.timer import schedules
from cells.timer.moments import Once, Repeating, zone_named
from cells.timer.schedules import CATCH_UP, Schedule
from colony.cell import (
    CellError,
    Invalid,
    Json,
    JsonObject,
    dumps,
    not_empty,
    param,
    structure,
    suggestion,
)


@frozen(kw_only=True)
class Op(ABC):
    name: ClassVar[str]

    schedule_id: str

    @abstractmethod
    def apply(self, connection: apsw.Connection, now: float) -> None: ...

    def _existing(self, connection: apsw.Connection, *, active: bool) -> Schedule:
        found = schedules.find(connection, self.schedule_id)
        if found is None:
            raise CellError("schedule_not_found", f"there is no schedule {self.schedule_id}")
        if active and found.status != "active":
            raise CellError("schedule_not_found", f"schedule {self.schedule_id} is {found.status}")
        return found


@frozen(kw_only=True)
class _Timed(Op):
    cron: str | None = None
    at: str | None = None
    timezone: str | None = None
    catch_up: bool | None = None

    def __attrs_post_init__(self) -> None:
        if self.cron is not None and self.at is not None:
            raise Invalid("at", "excludes cron")
        if self.cron is not None and self.catch_up:
            raise Invalid("catch_up", "is only for a one-off, which has at")
        zone_named(self.timezone)
        self.moment()

    def moment(self) -> Repeating | Once | None:
        if self.cron is not None:
            return Repeating(self.cron, self.timezone)
        return None if self.at is None else Once.parse(self.at)

    def _require_ahead(self, now: float) -> None:
        if (moment := self.moment()) and moment.next_after(now) is None:
            if isinstance(moment, Once):
                raise CellError("at_in_past", f"at: {moment.column} has passed")
            raise CellError("invalid_cron", "cron: all its dates have passed")


@frozen(kw_only=True)
class Add(_Timed):
    name: ClassVar[str] = "add"

    schedule_name: str
    emit_to: str = param(doc="The target of each event.", check=not_empty)
    emit_body: Json
    emit_headers: dict[str, Json] | None = None

    def __attrs_post_init__(self) -> None:
        if self.cron is None and self.at is None:
            raise Invalid("", "one of cron and at is required")
        super().__attrs_post_init__()

    def schedule(self, now: float) -> Schedule:
        moment = self.moment()
        try:
            body, headers = dumps(self.emit_body), dumps(self.emit_headers or {})
        except TypeError:
            raise Invalid("", "emit_body or emit_headers is nested too deeply") from None
        return Schedule(
            schedule_id=self.schedule_id,
            schedule_name=self.schedule_name,
            kind="at" if isinstance(moment, Once) else "cron",
            cron_expr=moment.column if isinstance(moment, Repeating) else CATCH_UP[self.catch_up],
            at_utc=moment.column if isinstance(moment, Once) else None,
            emit_to=self.emit_to,
            emit_body_json=body,
            emit_headers_json=headers,
            status="active",
            iteration_n=0,
            created_at=int(now),
        )

    def apply(self, connection: apsw.Connection, now: float) -> None:
        self._require_ahead(now)
        new, old = self.schedule(now), schedules.find(connection, self.schedule_id)
        if old is None or old.status == "removed":
            schedules.save(connection, new)
        elif old.status != "active" or old.timing != new.timing:
            state = "active with another time" if old.status == "active" else old.status
            raise CellError("schedule_id_exists", f"schedule {self.schedule_id} is {state}")


@frozen(kw_only=True)
class Modify(_Timed):
    name: ClassVar[str] = "modify"

    schedule_name: str | None = None
    emit_to: str | None = param(default=None, doc="The target of each event.", check=not_empty)

    def apply(self, connection: apsw.Connection, now: float) -> None:
        old = self._existing(connection, active=False)
        if (self.at or self.catch_up) if old.kind == "cron" else self.cron:
            raise CellError(
                "kind_mismatch", f"schedule {self.schedule_id} is of kind {old.kind}; add a new one"
            )
        self._require_ahead(now)
        new = old._replace(
            schedule_name=old.schedule_name if self.schedule_name is None else self.schedule_name,
            emit_to=self.emit_to or old.emit_to,
        )
        if old.kind == "at" and self.catch_up is not None:
            new = new._replace(cron_expr=CATCH_UP[self.catch_up])
        if self.at is not None:
            new = new._replace(at_utc=Once.parse(self.at).column)
        elif old.kind == "cron" and (self.cron or self.timezone):
            timezone, cron = Repeating.split(old.cron_expr or "")
            new = new._replace(
                cron_expr=Repeating(self.cron or cron, self.timezone or timezone).column
            )
        schedules.save(connection, new)


@frozen(kw_only=True)
class Remove(Op):
    name: ClassVar[str] = "remove"

    def apply(self, connection: apsw.Connection, now: float) -> None:
        schedules.save(
            connection, self._existing(connection, active=True)._replace(status="removed")
        )


@frozen(kw_only=True)
class Trigger(Op):
    name: ClassVar[str] = "trigger"

    def apply(self, connection: apsw.Connection, now: float) -> None:
        schedules.fire(connection, self._existing(connection, active=True), None, now)


_OPS: dict[str, type[Op]] = {kind.name: kind for kind in (Add, Modify, Remove, Trigger)}


def parse_op(raw: JsonObject) -> Op:
    """Raises `Invalid`, or `CellError` for a bad cron."""
    name = raw.get("op", "add")
    if not isinstance(name, str) or name not in _OPS:
        raise Invalid("op", f"is unknown.{suggestion(str(name), [*_OPS])}")
    op = structure(_OPS[name], raw)
    try:
        schedule_id = str(UUID(op.schedule_id))
    except ValueError:
        raise Invalid("schedule_id", "expected a UUID") from None
    return evolve(op, schedule_id=schedule_id)
