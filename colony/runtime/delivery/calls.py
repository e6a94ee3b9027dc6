"""The state of open calls: who still works on each, who waits for it, and whether it is answered.

The way back travels with the message, so most calls need no state at all. What is left to know is
when a call has died. A call lives as long as some message keeps it open: in a mailbox, in hand, or
waiting. When the last of them ends and nobody has answered, the caller is due an error. Nearly
always there is just one such message, so only a count above one is stored. Likewise "answered" is
remembered only while another message of the call could answer again.

A boot works all of this out again from the messages that are under way.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import trio
from attrs import define, field

from colony.cell import Erasure
from colony.model.message import Message, OpenCall, kept_open
from colony.routing.answers import is_answer
from colony.runtime.delivery.transaction import Transaction
from colony.storage import mail


@define(eq=False)
class Waiter:
    """A handler that awaits a call, or will again once its delivery is repeated."""

    call: OpenCall
    started: bool = False  # the callee may have begun
    answer: Message | None = None
    committed: trio.Event = field(factory=trio.Event)


def is_cancellable(message: Message) -> bool:
    """Whether it would start work: it is a request, or a result that comes late."""
    return "/" in message.answers if message.answers else not is_answer(message)


class Calls:
    def __init__(self) -> None:
        self.listeners: dict[str, Callable[[str], None]] = {}  # for streamed text, by call id
        self.cancelling: list[Erasure] = []  # the conversations that an operator is ending
        self._holders: dict[str, int] = {}
        self._closed: dict[str, bool] = {}  # whether each was cancelled
        self._stored: set[str] = set()  # those of them that have a row
        self._waiters: dict[str, dict[str, Waiter]] = {}  # by the id of the caller's message

    def restore(
        self, shared: Mapping[str, int], closed: Mapping[str, bool], awaited: Iterable[OpenCall]
    ) -> None:
        self._holders.update(shared)
        self._closed.update(closed)
        self._stored.update(closed)
        for call in awaited:
            self.expect(call).started = True

    def hold(self, message: Message) -> None:
        """The message has been put somewhere. A call starts with one hold, of its opening."""
        for depth in kept_open(message.calls):
            call_id = message.calls[depth].id
            self._holders[call_id] = self._holders.get(call_id, 1) + 1

    def drop(self, call: OpenCall) -> bool:
        """Undo one hold. Returns whether it was the last, after which `forget` is due."""
        holders = self._holders.pop(call.id, 1)
        if holders > 2:
            self._holders[call.id] = holders - 1
        return holders == 1

    def is_closed(self, call: OpenCall) -> bool:
        return call.id in self._closed

    def is_cancelled(self, message: Message) -> bool:
        return any(self._closed.get(call.id) and not call.late for call in message.calls)

    def is_being_cancelled(self, message: Message) -> bool:
        return any(e.covers(message.context) for e in self.cancelling) and is_cancellable(message)

    def close(self, transaction: Transaction, call: OpenCall, *, cancelled: bool = False) -> None:
        def store() -> None:
            if call.id in self._closed:
                self._stored.add(call.id)
                row = partial(mail.close_call, call_id=call.id, cancelled=self._closed[call.id])
                transaction.write(row)

        self._closed[call.id] = cancelled
        self.listeners.pop(call.id, None)
        transaction.before_submit(store)

    def forget(self, transaction: Transaction, call: OpenCall) -> None:
        self._closed.pop(call.id, None)
        if call.id in self._stored:
            self._stored.remove(call.id)
            transaction.write(partial(mail.forget_call, call_id=call.id))

    def expect(self, call: OpenCall) -> Waiter:
        waiter = Waiter(call)
        self._waiters.setdefault(call.id.partition("/")[0], {})[call.id] = waiter
        return waiter

    def waiter(self, call_id: str) -> Waiter | None:
        return self._waiters.get(call_id.partition("/")[0], {}).get(call_id)

    def awaited_by(self, message_id: str) -> list[Waiter]:
        return [w for w in self._waiters.get(message_id, {}).values() if w.answer is None]

    def resolve(self, transaction: Transaction, waiter: Waiter, answer: Message) -> None:
        def committed(_: bool) -> None:
            # From now on a repeat of the caller finds the answer in the log.
            self._waiters.get(waiter.call.id.partition("/")[0], {}).pop(waiter.call.id, None)
            waiter.committed.set()

        waiter.answer = answer
        self.listeners.pop(waiter.call.id, None)
        transaction.afterwards(committed)

    def abandon(self, transaction: Transaction, message_id: str) -> None:
        """A delivery has ended, so the calls that it still awaits are cancelled."""
        for waiter in self._waiters.pop(message_id, {}).values():
            if waiter.answer is None:
                self.close(transaction, waiter.call, cancelled=True)

    def mark_started(self, message: Message) -> None:
        for depth in kept_open(message.calls):
            if (call := message.calls[depth]).awaited and (waiter := self.waiter(call.id)):
                waiter.started = True

    def listen(
        self, transaction: Transaction, call: OpenCall, listener: Callable[[str], None]
    ) -> None:
        def settle(committed: bool) -> None:
            if not committed:
                self.listeners.pop(call.id, None)

        self.listeners[call.id] = listener
        transaction.afterwards(settle)

    def listener(self, message: Message) -> Callable[[str], None] | None:
        """Whoever listens to the callee of this message. A hive in between hides nothing."""
        for call in reversed(message.calls):
            if not call.by_hive:
                return None if call.late else self.listeners.get(call.id)
        return None
