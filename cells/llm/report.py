"""The one emission that a message ends with."""

from __future__ import annotations

from attrs import Factory, define

from cells.llm.failures import Failure
from cells.llm.tokens import hide
from colony.cell import Emission, Json, JsonObject, Message, Stopwatch

# Over a plain edge these are only the `kind`, since edges may test for the older codes.
_CODES_OF_CALLS = ("context_length_exceeded", "content_filter", "quota_exhausted")


@define
class Report:
    """What is known about one message, whichever way it ends."""

    request: Message
    provider: str
    started_at: int
    secrets: list[str]
    is_call: bool
    returned_turns: list[Json] = Factory(list)  # an error carries them on, for a failover
    origin: JsonObject = Factory(dict)  # model, response_id and requested_model
    usage: JsonObject = Factory(dict)
    has_streamed: bool = False  # the caller has seen text, which another try would repeat
    stopwatch: Stopwatch = Factory(Stopwatch)

    def hide(self, text: str) -> str:
        return hide(text, self.secrets)

    def success(self, finish_reason: str, turns: list[JsonObject], **slots: Json) -> Emission:
        hop = {"finish_reason": finish_reason, "model": self.origin["model"]}
        emission = self._emission(hop, turns)
        return Emission(emission.hop, emission.body | slots) if slots else emission

    def failure(self, failure: Failure) -> Emission:
        error, code = failure.report(self.secrets), failure.code
        if self.is_call and error.get("kind") in _CODES_OF_CALLS:
            code = error["kind"]
        retryable = failure.retryable and not self.has_streamed
        hop = {"finish_reason": "error", "error_code": code, "retryable": retryable}
        if "retry_after_ms" in error:
            hop["retry_after_ms"] = error["retry_after_ms"]
        return self._emission(hop, self.returned_turns, error=error)

    def _emission(self, hop: JsonObject, turns: list[Json], **more: Json) -> Emission:
        latency = {"latency_ms": self.stopwatch.ms}
        meta = {"provider": self.provider, **self.origin, **latency, "started_at": self.started_at}
        return Emission(hop | latency | self.usage, {"messages": turns, "meta": meta | more})
