"""Spans and metrics, through the real OpenTelemetry SDK."""

import httpx
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopbound import Budget, enable_telemetry
from loopbound.testing import Reply, ToolCall, never_finishes
from tests.core.agents import HI, tool_loop


class Collector:
    def __init__(self):
        self.spans, self.reader, self.tracers = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        self.tracers.add_span_processor(SimpleSpanProcessor(self.spans))
        self.providers = {"tracer_provider": self.tracers, "meter_provider": MeterProvider([self.reader])}

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        (metric,) = [metric for metric in scope.metrics if metric.name == name]
        return metric.data.data_points

    def total(self, name, where=None):
        points = [p for p in self.points(name) if (where or {}).items() <= p.attributes.items()]
        return sum(point.sum if hasattr(point, "sum") else point.value for point in points)


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    collector = Collector()
    enable_telemetry(**collector.providers)
    collector.switch_off = enable_telemetry(**collector.providers)
    yield collector
    collector.switch_off()


def test_a_stopped_run_is_one_span_and_its_metrics_equal_the_bill(provider, collector):
    provider.script = never_finishes()
    budget = Budget(name="support", model_calls=3, on_limit="escalate", approver=lambda request: False)
    budget.run(tool_loop(), tenant="acme")
    bill, (span,) = provider.bill, collector.spans.get_finished_spans()
    assert (span.name, span.status.is_ok) == ("invoke_agent support", False)
    expected = {
        "gen_ai.usage.input_tokens": bill.input_tokens,
        "loopbound.usd": float(bill.usd),
        "loopbound.bound": "model_calls",
        "loopbound.tenant": "acme",
    }
    assert expected.items() <= span.attributes.items()
    assert collector.total("gen_ai.client.token.usage", {"gen_ai.token.type": "output"}) == bill.output_tokens
    assert collector.total("loopbound.calls", {"gen_ai.request.model": "gpt-4o"}) == bill.calls
    assert collector.total("loopbound.calls", {"gen_ai.tool.name": "search"}) == 3
    assert collector.total("loopbound.cost") == pytest.approx(float(bill.usd))
    assert collector.total("loopbound.runs", {"loopbound.status": "incomplete"}) == 1
    assert collector.total("loopbound.escalations") == 1


def test_spans_nest_under_the_callers_and_each_other(collector):
    with collector.tracers.get_tracer("app").start_as_current_span("request"):
        Budget(name="outer").run(lambda: Budget(name="inner").run(int))
    inner, outer, request = collector.spans.get_finished_spans()
    assert (inner.parent.span_id, outer.parent.span_id) == (outer.context.span_id, request.context.span_id)


def test_switched_off_it_reports_nothing(collector):
    collector.switch_off()
    Budget().run(int)
    assert not collector.spans.get_finished_spans()


def test_the_current_conventions_names_equal_the_bill_and_the_released_ones(provider, collector, client):
    provider.script = [
        Reply(calls=[ToolCall("search", {"query": "a"})], input_tokens=2000, cached_tokens=1024),
        "Done.",
    ]
    Budget().run(tool_loop())
    bill, openai = provider.bill, {"gen_ai.provider.name": "openai"}
    for kind in ("input", "output"):
        billed = getattr(bill, f"{kind}_tokens")
        assert collector.total(f"gen_ai.client.inference.usage.{kind}_tokens", openai) == billed
        assert collector.total(f"gen_ai.client.inference.operation.{kind}_tokens", openai) == billed
        assert collector.total("gen_ai.client.token.usage", {**openai, "gen_ai.token.type": kind}) == billed
    assert collector.total("gen_ai.client.inference.usage.cache_read.input_tokens") == 1024
    parts = [collector.total(f"gen_ai.{name}.duration") for name in ("client.inference", "execute_tool")]
    assert collector.total("gen_ai.client.operation.duration") == pytest.approx(sum(parts))
    assert [collector.total(f"gen_ai.invoke_agent.{kind}_calls") for kind in ("inference", "tool")] == [2, 1]
    assert openai.items() <= collector.spans.get_finished_spans()[0].attributes.items()

    provider.reset()
    Budget().run(lambda: client.embeddings.create(model="text-embedding-3-small", input="Some words."))
    embedded = provider.bill.input_tokens
    assert collector.total("gen_ai.client.embeddings.operation.input_tokens", openai) == embedded
    for name, ends in {
        "gen_ai.client.operation.duration": (0.01, 81.92),
        "gen_ai.client.inference.duration": (0.01, 81.92),
        "gen_ai.client.token.usage": (1, 67_108_864),
        "gen_ai.invoke_agent.duration": (0.1, 409.6),
    }.items():
        buckets = collector.points(name)[0].explicit_bounds
        assert (buckets[0], buckets[-1]) == ends


@pytest.mark.parametrize(
    ("host", "model", "name"),
    [
        ("acme.openai.azure.com", "gpt-5", "azure.ai.openai"),
        ("api.groq.com", "openai/gpt-oss-120b", "groq"),
        ("generativelanguage.googleapis.com", "gemini-2.5-pro", "gcp.gemini"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "claude-sonnet-5", "aws.bedrock"),
        ("localhost", "anthropic/claude-sonnet-5", "anthropic"),
        ("localhost", "my-own-model", "unknown"),
    ],
)
def test_the_provider_is_named_by_its_host_or_else_by_the_model(collector, host, model, name):
    reply = httpx.Response(200, json={"usage": {"prompt_tokens": 9, "completion_tokens": 9}})
    client = httpx.Client(transport=httpx.MockTransport(lambda _: reply))
    Budget().run(
        lambda: client.post(f"https://{host}/v1/chat/completions", json={"model": model, "messages": HI})
    )
    assert collector.total("gen_ai.client.token.usage", {"gen_ai.provider.name": name}) == 18
