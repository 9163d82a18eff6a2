"""The question that a run is waiting on, kept as a shared value so that any process can answer it."""

from loopbound.values.base import Report
from loopbound.values.decision import Decision
from loopbound.values.outcome import ApprovalRequest

PREFIX = "approval:"


class Pending(Report):
    """The value under PREFIX + the run's id. Answering it sets `decision`."""

    request: ApprovalRequest
    grant: str
    """The grant that lets the run go on."""
    amount: int
    """How much of it a plain yes gives."""
    decision: Decision | None = None
