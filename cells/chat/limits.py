"""How many turns a caller may take, and how long they may be."""

import math
from collections import Counter, OrderedDict

from cells.chat.callers import Caller
from cells.chat.errors import Failure, invalid
from cells.chat.params import Params

VISITOR_RATE = 20
VISITOR_CHARS = 20_000
USUAL_CHARS = 400_000
DAY = 86_400


def too_many(message: str, seconds: float, code: str = "rate_limit_exceeded") -> Failure:
    return Failure(429, code, message, headers={"retry-after": str(math.ceil(seconds))})


class Limits:
    def __init__(self, params: Params, spent: tuple[int, int]) -> None:
        self._params = params
        self.spent = spent  # a day, and the turns that visitors have taken on it
        self._shares: Counter[str] = Counter()
        # Token buckets, as what is left and when. The one that was used longest ago is first.
        self._buckets: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def check_size(self, caller: Caller, chars: int) -> None:
        most = self._params.max_chars or (VISITOR_CHARS if caller.is_visitor else USUAL_CHARS)
        if chars > most:
            message = f"A turn may have {most:,} characters, and this one has {chars:,}."
            raise invalid("messages", message, "context_length_exceeded")

    def take(self, caller: Caller, now: float) -> None:
        """Count one turn, or raise `Failure`."""
        if caller.is_visitor:
            self._take_token(caller.address, self._params.rate_limit or VISITOR_RATE, now)
            self._take_share(caller.address, now)
        elif self._params.rate_limit:
            self._take_token(caller, self._params.rate_limit, now)

    def _take_token(self, who: object, rate: int, now: float) -> None:
        buckets = self._buckets
        while buckets and next(iter(buckets.values()))[1] <= now - 60:  # It is full again.
            buckets.popitem(last=False)
        left, then = buckets.get(who, (rate, now))
        left = min(rate, left + max(0, now - then) * rate / 60)
        if left < 1:
            raise too_many(
                f"Too many messages: {rate} a minute are allowed.", (1 - left) * 60 / rate
            )
        buckets[who] = (left - 1, now)
        buckets.move_to_end(who)

    def _take_share(self, address: str, now: float) -> None:
        day, turns = self.spent
        if day != (today := int(now // DAY)):
            turns = 0
            self._shares.clear()
        budget = self._params.public_turns_per_day
        if turns >= budget or self._shares[address] >= max(1, budget * self._params.public_share):
            message = "Today's messages are used up. Please come back tomorrow."
            failure = too_many(message, DAY - now % DAY, "insufficient_quota")
            failure.headers["x-should-retry"] = "false"
            raise failure
        self._shares[address] += 1
        self.spent = (today, turns + 1)
