"""What `config.json` and the cell's type say about one message: its key, and who must approve."""

from functools import cached_property
from hashlib import blake2b
from typing import Any

from colony.cel import CelError, compile_expression
from colony.cell import Cell, Delivery
from colony.model.json import dumps_sorted
from colony.model.message import Message
from colony.model.node import Config
from colony.runtime.delivery.mailbox import Order
from colony.runtime.delivery.scheduler import Key


class Policies:
    def __init__(self, cell: Cell[Any], config: Config) -> None:
        self._cell = cell
        self._config = config
        self._order_by = compile_expression(config.order_by) if config.order_by else None
        self._approve = compile_expression(config.approve) if config.approve else None

    @property
    def order(self) -> Order | None:
        """`None` for a cell without keys."""
        keyed = type(self._cell).order_key is not Cell.order_key
        return self._place if keyed or self._order_by else None

    @cached_property
    def version(self) -> str:
        """Of all that decides what an approved message will do."""
        written = (self._config.type, self._config.document.get("params"), self._cell.version)
        return blake2b(dumps_sorted(written).encode(), digest_size=16).hexdigest()

    def needs_approval(self, delivery: Delivery) -> bool:
        """A condition that cannot be evaluated holds the message. An answer is never held."""
        message = delivery.message
        if message.answers is not None:
            return False
        try:
            if self._approve and self._approve.test(message.context, message.hop):
                return True
        except CelError:
            return True
        return self._cell.needs_approval(delivery)

    def _place(self, message: Message) -> tuple[Key, bool]:
        if self._order_by is None:
            key = self._cell.order_key(message)
        else:
            try:
                key = dumps_sorted(self._order_by.value(message.context, message.hop))
            except (CelError, TypeError):
                key = ""  # Messages without a key share one.
        return None if key is None else _number(key), self._cell.is_barrier(message)


def _number(key: str) -> int:
    """The same after a restart. Two keys with one number would only take turns."""
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest(), signed=True)
