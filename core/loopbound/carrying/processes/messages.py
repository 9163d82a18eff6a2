"""What a run and its mirror tell each other."""

from typing import Any, NamedTuple

from loopbound.state.run import RunState
from loopbound.values.amounts import Amounts
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.outcome import ApprovalRequest, Outcome, Status, Stop

KEPT_MIRRORS = 32
"""How many of its latest runs a child keeps."""


class Ticket(NamedTuple):
    """How a child reaches one run."""

    port: int
    secret: bytes
    key: int

    def __repr__(self) -> str:
        return f"<Ticket {self.key}>"


class Description(NamedTuple):
    """What a mirror is made from."""

    budget: BudgetFields
    run_id: str
    options: dict[str, Any]
    """The keyword arguments of `RunState`."""
    store: str = ""
    """Its store's address."""
    key: bytes = b""
    has_listeners: bool = False


class Standing(NamedTuple):
    """Whether a run may go on and can be trusted. Either side may learn that first."""

    stop: tuple[Stop, Status, ApprovalRequest | None] | None
    aborted: bool
    hard: bool
    warnings: dict[str, str]

    @classmethod
    def of(cls, run: RunState) -> "Standing":
        with run.tree.lock:
            reason, tally = run.stopping.reason, run.tally
            return cls(reason and reason[1:], run.stopping.aborted, tally.hard, dict(tally.warnings))

    def apply(self, run: RunState) -> None:
        with run.tree.lock:
            run.tally.hard &= self.hard
            run.tally.warnings.update(self.warnings | run.tally.warnings)
        if self.stop:
            run.stop(*self.stop)
        if self.aborted and not run.stopping.aborted:
            run.stopping.abort()


class Figures(NamedTuple):
    """What only the run itself knows."""

    spent: Amounts
    padding: Amounts
    began: float
    """When its clock stood at zero, by `time.monotonic`, which the processes of a machine share."""
    ended_at: float
    grants: dict[str, int]
    outcome: Outcome | None


class Change(NamedTuple):
    """Something that was done to the mirror at a place in the chain, and is to be done to its run."""

    place: int
    what: str
    args: tuple[Any, ...]


class Request(NamedTuple):
    key: int
    action: str
    args: tuple[Any, ...]
    standings: list[Standing]
    """One for each run of the chain, innermost first; or none."""
    changes: list[Change]


class Response(NamedTuple):
    value: Any
    error: Exception | None
    standings: list[Standing]
    figures: list[Figures]

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def without_work(outcome: Outcome) -> Outcome:
    """The program's own values may not pickle."""
    return outcome.model_copy(update={"value": None, "partial": None})
