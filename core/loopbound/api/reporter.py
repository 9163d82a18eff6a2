"""Turn events into the spans and metrics of OpenTelemetry's conventions for generative AI."""

from typing import Any

from opentelemetry import metrics, trace

from loopbound.api.provider_names import provider_name
from loopbound.values.events import Event

_PROVIDER = "gen_ai.provider.name"
_CLIENT, _INFERENCE, _AGENT = "gen_ai.client", "gen_ai.client.inference", "gen_ai.invoke_agent"

_CALL_SECONDS = "s", [0.01 * 2**n for n in range(14)]
_TOKENS = "{token}", [4**n for n in range(14)]
_HISTOGRAMS: dict[str, tuple[str, list[Any]]] = {
    f"{_INFERENCE}.duration": _CALL_SECONDS,
    f"{_INFERENCE}.operation.input_tokens": _TOKENS,
    f"{_INFERENCE}.operation.output_tokens": _TOKENS,
    f"{_CLIENT}.embeddings.duration": _CALL_SECONDS,
    f"{_CLIENT}.embeddings.operation.input_tokens": _TOKENS,
    "gen_ai.execute_tool.duration": _CALL_SECONDS,
    f"{_AGENT}.duration": ("s", [0.1 * 2**n for n in range(13)]),
    f"{_AGENT}.inference_calls": ("{inference_call}", [2**n for n in range(8)]),
    f"{_AGENT}.tool_calls": ("{tool_call}", [2**n for n in range(8)]),
    # The names from before the conventions gave each kind of call its own. Dashboards rely on them.
    f"{_CLIENT}.operation.duration": _CALL_SECONDS,
    f"{_CLIENT}.token.usage": _TOKENS,
}
"""Each one's unit and buckets."""
_COUNTERS = {
    f"{_INFERENCE}.usage.input_tokens": ("{token}", "Input tokens, cached ones included."),
    f"{_INFERENCE}.usage.output_tokens": ("{token}", "Output tokens, reasoning included."),
    f"{_INFERENCE}.usage.cache_read.input_tokens": ("{token}", "Input tokens from the provider's cache."),
    "loopbound.calls": ("{call}", "Model and tool calls."),
    "loopbound.cost": ("{USD}", "Spend on models and metered tools."),
    "loopbound.runs": ("{run}", "Runs that ended."),
    "loopbound.escalations": ("{question}", "Questions asked."),
}

Attributes = dict[str, Any]


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value not in (None, "")}


class Reporter:
    def __init__(self, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None) -> None:
        self._tracer = trace.get_tracer("loopbound", tracer_provider=tracers)
        meter = metrics.get_meter("loopbound", meter_provider=meters)
        self._record = {
            name: meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets).record
            for name, (unit, buckets) in _HISTOGRAMS.items()
        }
        self._add = {name: meter.create_counter(name, *about).add for name, about in _COUNTERS.items()}
        self._spans: dict[str, trace.Span] = {}
        self._providers: dict[str, str] = {}
        """That of each open run's first model call."""

    def __call__(self, event: Event) -> None:
        agent = _known({"gen_ai.agent.name": event.name})
        if event.kind == "run_started":
            self._start(event, agent)
        elif event.kind == "run_ended":
            self._end(event, agent)
        elif event.kind == "model_call":
            self._model_call(event, agent)
        elif event.kind == "tool_call":
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": event.subject}
            self._call(event, agent | tool, "gen_ai.execute_tool.duration")
        else:
            bound = {"loopbound.bound": event.subject}
            if event.kind == "escalated":
                self._add["loopbound.escalations"](1, agent | bound)
            if span := self._spans.get(event.run_id):
                alert = _known({"loopbound.key": event.key, "loopbound.threshold": event.threshold})
                span.add_event(f"loopbound.{event.kind}", bound | alert)

    def _start(self, event: Event, agent: Attributes) -> None:
        parent = self._spans.get(event.parent_id or "")
        ours = {"loopbound.run.id": event.run_id, "loopbound.tenant": event.tenant}
        self._spans[event.run_id] = self._tracer.start_span(
            f"invoke_agent {event.name}".strip(),
            trace.set_span_in_context(parent) if parent else None,
            attributes={"gen_ai.operation.name": "invoke_agent", **agent, **_known(ours)},
        )

    def _end(self, event: Event, agent: Attributes) -> None:
        assert event.outcome
        usage, status = event.outcome.usage, event.outcome.status.value
        ending = _known({"loopbound.status": status, "loopbound.bound": event.stop and event.stop.bound})
        self._add["loopbound.runs"](1, {**agent, **ending, "loopbound.nested": event.parent_id is not None})
        if provider := self._providers.pop(event.run_id, None):
            agent[_PROVIDER] = provider
            self._note_provider(event.parent_id, provider)
        failed = status in ("incomplete", "failed")
        error = {"error.type": event.stop.bound if event.stop else "_OTHER"} if failed else {}
        self._record[f"{_AGENT}.duration"](usage.seconds, agent | error)
        self._record[f"{_AGENT}.inference_calls"](usage.model_calls, agent)
        self._record[f"{_AGENT}.tool_calls"](usage.tool_calls, agent)
        if not (span := self._spans.pop(event.run_id, None)):
            return
        figures: Attributes = {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "loopbound.model_calls": usage.model_calls,
            "loopbound.tool_calls": usage.tool_calls,
            "loopbound.usd": float(usage.usd),
            "loopbound.estimated": usage.estimated,
            "loopbound.hard": event.outcome.hard,
        }
        span.set_attributes(agent | ending | error | figures)
        if failed:
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    def _note_provider(self, run_id: str | None, provider: str) -> None:
        if run_id in self._spans:
            self._providers.setdefault(run_id, provider)

    def _call(self, event: Event, call: Attributes, duration: str) -> Attributes:
        """What is recorded of every call. Returns `call` with its error."""
        assert event.usage
        call = _known(call | {"error.type": event.detail})
        self._add["loopbound.calls"](1, call)
        self._add["loopbound.cost"](float(event.usage.usd), call)
        for name in (duration, f"{_CLIENT}.operation.duration"):
            self._record[name](event.usage.seconds, call)
        return call

    def _model_call(self, event: Event, agent: Attributes) -> None:
        assert event.usage
        usage, provider = event.usage, provider_name(event.host, event.subject)
        self._note_provider(event.run_id, provider)
        operation, family = (
            ("chat", _INFERENCE) if usage.model_calls else ("embeddings", f"{_CLIENT}.embeddings")
        )
        about = {
            "gen_ai.operation.name": operation,
            "gen_ai.request.model": event.subject,
            _PROVIDER: provider,
        }
        call = self._call(event, agent | about, f"{family}.duration")
        if usage.estimated or not usage.tokens:  # the conventions are for reported counts
            return
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._record[f"{_CLIENT}.token.usage"](count, call | {"gen_ai.token.type": kind})
        self._record[f"{family}.operation.input_tokens"](usage.input_tokens, call)
        if usage.model_calls:
            self._record[f"{family}.operation.output_tokens"](usage.output_tokens, call)
            counts = {
                "input": usage.input_tokens,
                "output": usage.output_tokens,
                "cache_read.input": event.cached_tokens,
            }
            for kind, count in counts.items():
                if count:
                    self._add[f"{family}.usage.{kind}_tokens"](
                        count, call | {"gen_ai.token.modality": "unknown"}
                    )
