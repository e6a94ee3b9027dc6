"""Telling a cell's own fault from the machine's, and describing either without a secret."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import apsw

from colony.cell.db import Postponed
from colony.model.json import Json
from colony.model.redaction import redact
from colony.runtime.core.secrets import hidden_params
from colony.storage.journal import STORAGE_FAULTS, JournalUnavailable

_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.EROFS}


class NotFound(Exception):
    """A request names something that does not exist."""


class Conflict(Exception):
    """A request contradicts one that came before it."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Forbidden(Exception):
    """The caller's role does not allow the request."""


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


@contextmanager
def ungrouped() -> Iterator[None]:
    """Let a lone exception out of the groups that nurseries wrap around it."""
    try:
        yield
    except ExceptionGroup as group:
        lone: Exception = group
        while isinstance(lone, ExceptionGroup) and len(lone.exceptions) == 1:
            lone = lone.exceptions[0]
        raise lone from lone.__cause__


def is_outage(error: BaseException) -> bool:
    """A full disk, a locked or damaged database, no descriptors: nothing the cell did wrong."""
    error = first_cause(error)
    if isinstance(error, OSError):
        return error.errno in _EXHAUSTED
    return isinstance(error, (JournalUnavailable, Postponed, *STORAGE_FAULTS))


def describe(error: BaseException, params: Json, written: Json) -> str:
    """One line about `error`, without any param that differs from what `config.json` says."""
    error = first_cause(error)
    where = "cell.db: " if isinstance(error, (apsw.Error, Postponed)) else ""
    text = f"{where}{type(error).__name__}: {error}"
    return redact(text, (value for _, value in hidden_params(params, written)))[:1000]


def frames(error: BaseException) -> str:
    return "".join(traceback.format_tb(first_cause(error).__traceback__))
