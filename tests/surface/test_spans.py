"""What a collector of OpenTelemetry is told about model calls."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from colony.surface.spans import export_spans
from tests.support.colony import boot
from tests.support.loopback import response, serve_raw
from tests.support.openai_server import Reply, error, openai_server
from tests.support.trees import cell, edge, hive, says, write_tree


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


async def test_each_model_call_has_one_span_with_gen_ai_attributes(tmp_path, monkeypatch):
    paid = Reply("private", usage={"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.5})
    async with serve_raw(response(b"", 200)) as collector, openai_server(paid, error(401)) as model:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        edges = edge(".", "./cell"), edge("./cell", "./a"), edge("./cell", "./b")
        nodes = {"/": hive(*edges), "/cell": cell("llm", model.params(model="small"))}
        nodes |= {"/a": cell("sink"), "/b": cell("sink")}
        write_tree(tmp_path, nodes, {"budget": {"max_llm_calls": 2}})
        async with boot(tmp_path) as colony, export_spans(colony.runtime.dispatcher):
            await colony.send(says("private"))
            await colony.send(says("private") | {"params": {"model": "large"}})
            await colony.send(says("past the budget"))
    sent = b"".join(request.body for request in collector.requests)
    exported = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = [span for each in exported for span in each.scope_spans[0].spans]
    good, bad = (span for span in spans if "gen_ai" in str(list(attributes(span))))
    assert (good.name, bad.name, good.kind) == ("chat small", "chat large", Span.SPAN_KIND_CLIENT)
    parent = next(span for span in spans if span.span_id == good.parent_span_id)
    assert parent.name == "/cell"
    assert attributes(good).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "small"),
        ("gen_ai.usage.input_tokens", 5),
        ("gen_ai.usage.output_tokens", 2),
        ("colony.cost", 0.5),
    }
    assert attributes(bad)["error.type"] == bad.status.message == "auth"
    assert len({span.span_id for span in spans}) == len(spans) and b"private" not in sent
