"""OpenTelemetry: a span for each run, and metrics. It is off until it is switched on."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from loopbound.state import events

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider


def enable_telemetry(
    *, tracer_provider: "TracerProvider | None" = None, meter_provider: "MeterProvider | None" = None
) -> Callable[[], None]:
    """Report every run of this process, by default to the global providers. Returns how to switch it off.

    Args:
        tracer_provider: OpenTelemetry's provider for the spans.
        meter_provider: OpenTelemetry's provider for the metrics.
    """
    try:
        from loopbound.api.reporter import Reporter
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('Telemetry needs the extra "otel": install loopbound[otel].') from error
    reporter = Reporter(tracer_provider, meter_provider)

    def switch_off() -> None:
        events.everywhere[:] = [each for each in events.everywhere if each is not reporter]

    events.everywhere[:] = [
        *(each for each in events.everywhere if not isinstance(each, Reporter)),
        reporter,
    ]
    return switch_off
