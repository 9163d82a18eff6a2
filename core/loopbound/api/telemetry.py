"""OpenTelemetry: a span for each run, and metrics. It is off until it is switched on."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopbound.state import events
from loopbound.values.events import Event

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider


def enable_telemetry(
    *, tracer_provider: "TracerProvider | None" = None, meter_provider: "MeterProvider | None" = None
) -> Callable[[], None]:
    """Report every run of this process, by default to the global providers. Returns how to switch it off."""
    try:
        reporter = _Reporter(tracer_provider, meter_provider)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('Telemetry needs the extra "otel": install loopbound[otel].') from error

    def switch_off() -> None:
        events.everywhere[:] = [each for each in events.everywhere if each is not reporter]

    events.everywhere[:] = [
        *(each for each in events.everywhere if not isinstance(each, _Reporter)),
        reporter,
    ]
    return switch_off


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value not in (None, "")}


class _Reporter:
    def __init__(self, tracers: "TracerProvider | None", meters: "MeterProvider | None") -> None:
        from opentelemetry import metrics, trace

        self._trace = trace
        self._tracer = trace.get_tracer("loopbound", tracer_provider=tracers)
        meter = metrics.get_meter("loopbound", meter_provider=meters)
        self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}", "Tokens of one call.")
        self._duration = meter.create_histogram("gen_ai.client.operation.duration", "s", "Time of one call.")
        self._calls = meter.create_counter("loopbound.calls", "{call}", "Model and tool calls.")
        self._cost = meter.create_counter("loopbound.cost", "{USD}", "Spend on models and metered tools.")
        self._runs = meter.create_counter("loopbound.runs", "{run}", "Runs that ended.")
        self._escalations = meter.create_counter("loopbound.escalations", "{question}", "Questions asked.")
        self._spans: dict[str, Span] = {}

    def __call__(self, event: Event) -> None:
        agent = _known({"gen_ai.agent.name": event.name})
        if event.kind == "run_started":
            self._start(event, agent)
        elif event.kind == "run_ended":
            self._end(event, agent)
        elif event.usage:
            self._count(event, agent)
        else:
            if event.kind == "escalated":
                self._escalations.add(1, {**agent, "loopbound.bound": event.subject})
            if span := self._spans.get(event.run_id):
                span.add_event(f"loopbound.{event.kind}", {"loopbound.bound": event.subject})

    def _start(self, event: Event, agent: dict[str, Any]) -> None:
        parent = self._spans.get(event.parent_id or "")
        ours = {"loopbound.run.id": event.run_id, "loopbound.tenant": event.tenant}
        self._spans[event.run_id] = self._tracer.start_span(
            f"invoke_agent {event.name}".strip(),
            self._trace.set_span_in_context(parent) if parent else None,
            attributes={"gen_ai.operation.name": "invoke_agent", **agent, **_known(ours)},
        )

    def _end(self, event: Event, agent: dict[str, Any]) -> None:
        assert event.outcome
        usage, status = event.outcome.usage, event.outcome.status.value
        ending = _known({"loopbound.status": status, "loopbound.bound": event.stop and event.stop.bound})
        self._runs.add(1, {**agent, **ending, "loopbound.nested": event.parent_id is not None})
        if not (span := self._spans.pop(event.run_id, None)):
            return
        span.set_attributes(
            {
                **ending,
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "loopbound.model_calls": usage.model_calls,
                "loopbound.tool_calls": usage.tool_calls,
                "loopbound.usd": float(usage.usd),
                "loopbound.estimated": usage.estimated,
                "loopbound.hard": event.outcome.hard,
            }
        )
        if status in ("incomplete", "failed"):
            span.set_attribute("error.type", event.stop.bound if event.stop else "_OTHER")
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()

    def _count(self, event: Event, agent: dict[str, Any]) -> None:
        assert event.usage
        usage, is_tool = event.usage, event.kind == "tool_call"
        operation = "execute_tool" if is_tool else "chat" if usage.model_calls else "embeddings"
        subject = "gen_ai.tool.name" if is_tool else "gen_ai.request.model"
        call = _known(
            {"gen_ai.operation.name": operation, subject: event.subject, "error.type": event.detail}
        )
        call |= agent
        self._calls.add(1, call)
        self._cost.add(float(usage.usd), call)
        self._duration.record(usage.seconds, call)
        if usage.tokens and not usage.estimated:  # the convention is for reported counts
            self._tokens.record(usage.input_tokens, {**call, "gen_ai.token.type": "input"})
            self._tokens.record(usage.output_tokens, {**call, "gen_ai.token.type": "output"})
