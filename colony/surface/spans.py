"""A trace as OpenTelemetry spans: one for each hop, from its commit to the end of its delivery.

Trace and span ids are derived from the messages' own, so a trace stays whole across a restart, and
one trace id serves every colony that it crosses. Bodies and context are never exported.
"""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from colony import __version__
from colony.model.message import Message
from colony.routing import Routed
from colony.runtime.core.feed import Feed

_HOP_ATTRIBUTES = {
    "route": "colony.route",
    "error_code": "error.type",
    "model": "gen_ai.response.model",
    "tokens_prompt": "gen_ai.usage.input_tokens",
    "tokens_completion": "gen_ai.usage.output_tokens",
    "cost": "colony.cost",
}
_SCOPE = InstrumentationScope("colony", __version__)
_FLUSH_SECONDS = 5


@asynccontextmanager
async def export_spans(traffic: Feed[Routed], ends: Feed[Message]) -> AsyncIterator[None]:
    """A collector that is slow or away loses spans, and costs the colony nothing else."""
    processor = BatchSpanProcessor(OTLPSpanExporter())
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "colony")})

    def finished(message: Message) -> None:
        processor.on_end(_span(resource, message))

    def routed(result: Routed) -> None:
        leaving = {message.id for message in result.outputs}
        for message, node in result.hops:
            if node.is_hive and message.id not in leaving:
                finished(message)
        for dead in result.dead:
            processor.on_end(_span(resource, dead.message, dead.cause.value))

    try:
        with traffic.watched(routed), ends.watched(finished):
            yield
    finally:
        with trio.move_on_after(_FLUSH_SECONDS, shield=True):
            await trio.to_thread.run_sync(processor.shutdown, abandon_on_cancel=True)


def _span(resource: Resource, message: Message, death: str | None = None) -> ReadableSpan:
    hop, now = message.hop, time.time_ns()
    attributes = {"colony.from": str(message.sender), "colony.message_id": message.id} | {
        name: hop[key]
        for key, name in _HOP_ATTRIBUTES.items()
        if isinstance(hop.get(key), str | int | float)
    }
    # A version 7 id begins with the millisecond in which it was made.
    made = int(message.id[:13].replace("-", ""), 16) * 1_000_000
    failure = death or attributes.get("error.type")
    return ReadableSpan(
        f"dead letter {message.target}" if death else str(message.target),
        _context(message.trace_id, message.id, dead=death is not None),
        _context(message.trace_id, message.parent_id) if message.parent_id else None,
        resource,
        attributes,
        status=Status(StatusCode.ERROR, str(failure)) if failure else Status(StatusCode.UNSET),
        start_time=now if death else min(made, now),
        end_time=now,
        instrumentation_scope=_SCOPE,
    )


def _context(trace_id: str, message_id: str, *, dead: bool = False) -> SpanContext:
    """A message may have both an arrival and a death. An id's variant bit tells the two apart."""
    span_id = int(message_id.replace("-", "")[16:], 16) ^ (dead << 63)
    flags = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(trace_id.replace("-", ""), 16), span_id, False, flags)
