"""What a listener is told."""

from dataclasses import dataclass, field
from typing import Literal

from loopbound.values.outcome import Outcome, Stop, Usage

EventKind = Literal[
    "run_started", "model_call", "tool_call", "nearly_used", "warning", "escalated", "stopped", "run_ended"
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened in a run, as `Budget(on_event=...)` is told of it."""

    kind: EventKind
    """What happened. A call's event comes once it is charged, and `stopped` also comes for a pause."""
    run_id: str
    """The run in which it happened."""
    name: str = ""
    """The budget's name."""
    parent_id: str | None = None
    """The run that this one is inside."""
    tenant: str | None = None
    """Whose run it is."""
    subject: str = ""
    """The model or tool that was called, or the bound that the event is about."""
    label: str = ""
    """The node, agent or task that made the call."""
    detail: str = ""
    """A warning's or an alert's text, or a failed call's error."""
    usage: Usage | None = None
    """What this one call cost."""
    stop: Stop | None = None
    """Why the run stopped, or asks a person."""
    outcome: Outcome | None = field(default=None, repr=False)
    """How the run ended. It holds the run's work, so a printed event leaves it out."""
    host: str = ""
    """Where a model call was sent, if it was seen on the wire."""
    cached_tokens: int = 0
    """How many of a call's input tokens came from the provider's cache."""
    key: str = ""
    """The tenant or shared cap that is nearly used."""
    threshold: float | None = None
    """The value in `alert_at` that was reached."""
