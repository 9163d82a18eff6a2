"""The question that a run is waiting on, kept as a shared value so that any process can answer it."""

import json

from loopbound.values.base import Report
from loopbound.values.decision import Decision, Grant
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

    def lacks(self, decision: Decision) -> str | None:
        """The bound that `decision` means to go on past, but adds nothing to."""
        field = self.grant.partition("@")[0]
        is_plain = decision.kind == "abandon" or (decision.kind == "grant" and decision.more is None)
        if is_plain or field not in Grant.model_fields:
            return None
        return None if getattr(decision.more or Grant(), field) else field

    def dump(self) -> str:
        """As JSON, with "?" for a lone surrogate, which pydantic can neither write nor read."""
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False).encode(errors="replace").decode()
