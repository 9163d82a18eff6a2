"""The question that a run is waiting on, kept as a shared value so that any process can answer it."""

import json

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

    def dump(self) -> str:
        """As JSON, with "?" for a lone surrogate, which pydantic can neither write nor read."""
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False).encode(errors="replace").decode()
