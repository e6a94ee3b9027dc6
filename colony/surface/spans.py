"""A trace as OpenTelemetry spans: one for each hop, from its commit to the end of its delivery.

Below the span of an `llm` lies that of its call, by the conventions for generative AI. No other has
`gen_ai.*` attributes, so a backend counts each call once.

Trace and span ids are derived from the messages' own, so a trace stays whole across a restart, and
one trace id serves every colony that it crosses. Bodies and context are never exported.
"""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import trio
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from colony import __version__
from colony.model.address import Address
from colony.model.json import JsonObject
from colony.model.message import Message
from colony.routing import Routed
from colony.runtime.delivery.dispatcher import Dispatcher

_HOP_ATTRIBUTES = {
    "route": "colony.route",
    "error_code": "error.type",
}
_USAGE_ATTRIBUTES = {
    "error_code": "error.type",
    "tokens_prompt": "gen_ai.usage.input_tokens",
    "tokens_completion": "gen_ai.usage.output_tokens",
    "tokens_cached": "gen_ai.usage.cache_read.input_tokens",
    "cost": "colony.cost",
}
_META_ATTRIBUTES = {
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
}
# An id's two variant bits are fixed, so flipping one gives a further span of the same message.
_DEATH, _MODEL_CALL = 1 << 63, 1 << 62
_NOT_CALLED = ("budget_exceeded", "credential_pending")
_SCOPE = InstrumentationScope("colony", __version__)
_FLUSH_SECONDS = 5


@asynccontextmanager
async def export_spans(dispatcher: Dispatcher) -> AsyncIterator[None]:
    """A collector that is slow or away loses spans, and costs the colony nothing else."""
    processor = BatchSpanProcessor(OTLPSpanExporter())
    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "colony")})

    # An emission is published just ahead of the end of the delivery that it answers.
    answers: dict[str, tuple[Message, JsonObject]] = {}

    def finished(message: Message) -> None:
        processor.on_end(_span(resource, message))
        if answered := answers.pop(message.id, None):
            processor.on_end(_model_span(resource, message, *answered))

    def routed(result: Routed) -> None:
        if (answer := result.emitted) and answer.parent_id and _called_provider(answer):
            sender = dispatcher.topology.nodes.get(Address(answer.sender))
            if sender and sender.type == "llm":
                answers[answer.parent_id] = answer, sender.config.params
        leaving = {message.id for message in result.outputs}
        for message, node in result.hops:
            if node.is_hive and message.id not in leaving:
                finished(message)
        for dead in result.dead:
            processor.on_end(_span(resource, dead.message, dead.cause.value))

    try:
        with dispatcher.traffic.watched(routed), dispatcher.finished.watched(finished):
            yield
    finally:
        with trio.move_on_after(_FLUSH_SECONDS, shield=True):
            await trio.to_thread.run_sync(processor.shutdown, abandon_on_cancel=True)


def _span(resource: Resource, message: Message, death: str | None = None) -> ReadableSpan:
    hop, now = message.hop, time.time_ns()
    attributes = {"colony.from": str(message.sender), "colony.message_id": message.id}
    attributes |= _named(hop, _HOP_ATTRIBUTES)
    # A version 7 id begins with the millisecond in which it was made.
    made = int(message.id[:13].replace("-", ""), 16) * 1_000_000
    failure = death or attributes.get("error.type")
    return ReadableSpan(
        f"dead letter {message.target}" if death else str(message.target),
        _context(message.trace_id, message.id, _DEATH if death else 0),
        _context(message.trace_id, message.parent_id) if message.parent_id else None,
        resource,
        attributes,
        status=Status(StatusCode.ERROR, str(failure)) if failure else Status(StatusCode.UNSET),
        start_time=now if death else min(made, now),
        end_time=now,
        instrumentation_scope=_SCOPE,
    )


def _meta(answer: Message) -> JsonObject:
    meta = (answer.body.value or {}).get("meta")
    return meta if isinstance(meta, dict) else {}


def _called_provider(answer: Message) -> bool:
    if "latency_ms" not in answer.hop or "started_at" not in (meta := _meta(answer)):
        return False
    error = meta.get("error")
    on_the_wire = isinstance(error, dict) and error.get("source") == "wire"
    return "model" in meta or (on_the_wire and answer.hop.get("error_code") not in _NOT_CALLED)


def _model_span(
    resource: Resource, request: Message, answer: Message, params: JsonObject
) -> ReadableSpan:
    hop, meta = answer.hop, _meta(answer)
    embeds = bool(request.calls) and request.hop.get("route") == "embeddings"
    operation = "embeddings" if embeds else "chat"
    model = meta.get("requested_model") or params.get("embedding_model" if embeds else "model", "")
    attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
    attributes |= _named(meta, _META_ATTRIBUTES) | _named(hop, _USAGE_ATTRIBUTES)
    if not ((failure := hop.get("error_code")) or embeds):
        attributes["gen_ai.response.finish_reasons"] = (hop["finish_reason"],)
    started = meta["started_at"] * 1_000_000
    return ReadableSpan(
        f"{operation} {model}",
        _context(request.trace_id, request.id, _MODEL_CALL),
        _context(request.trace_id, request.id),
        resource,
        attributes,
        kind=SpanKind.CLIENT,
        status=Status(StatusCode.ERROR, failure) if failure else Status(StatusCode.UNSET),
        start_time=started,
        end_time=started + int(hop["latency_ms"] * 1_000_000),
        instrumentation_scope=_SCOPE,
    )


def _named(values: JsonObject, names: dict[str, str]) -> dict[str, Any]:
    return {
        name: values[key]
        for key, name in names.items()
        if isinstance(values.get(key), str | int | float)
    }


def _context(trace_id: str, message_id: str, flipped: int = 0) -> SpanContext:
    span_id = int(message_id.replace("-", "")[16:], 16) ^ flipped
    flags = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(trace_id.replace("-", ""), 16), span_id, False, flags)
