"""Spans and metrics, through the real OpenTelemetry SDK."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopbound import Budget, enable_telemetry
from loopbound.testing import never_finishes
from tests.core.agents import tool_loop


class Collector:
    def __init__(self):
        self.spans, self.reader, self.tracers = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        self.tracers.add_span_processor(SimpleSpanProcessor(self.spans))
        self.providers = {"tracer_provider": self.tracers, "meter_provider": MeterProvider([self.reader])}

    def total(self, name, where=None):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        (metric,) = [metric for metric in scope.metrics if metric.name == name]
        points = [p for p in metric.data.data_points if (where or {}).items() <= p.attributes.items()]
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
