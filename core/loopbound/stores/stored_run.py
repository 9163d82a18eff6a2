"""A run's life from its start to its end, which is the same in every store."""

from dataclasses import dataclass, field

from loopbound.stores.ledger import RunEnd, RunFinished, RunGone, RunStart, SavedRun
from loopbound.values.amounts import Amounts
from loopbound.values.outcome import Stop

RESUME = "resume:"
"""A shared value under this prefix is a run's id, and goes when that run does."""
KEPT_WARNINGS = 100


@dataclass(slots=True, eq=False)
class StoredRun:
    start: RunStart
    started: float
    seen: float
    """The last sign of life. A pause is counted from here."""
    lease: float = 0
    """Until when some process is taken to be working on it."""
    paused: float = 0
    """Seconds spent in pauses that are over."""
    status: str = "running"
    seconds: float = 0
    hard: bool = True
    stop: Stop | None = None
    killed: str | None = None
    grants: dict[str, int] = field(default_factory=dict)
    memory: str | None = None
    warnings: tuple[str, ...] = ()
    waiting: str | None = None
    """What it was waiting for at its last sign of life."""
    diagnosis: str | None = None

    @property
    def finished(self) -> bool:
        return self.status not in ("running", "paused")

    def reopen(self, start: RunStart, now: float) -> None:
        may_retry = self.status == "failed" and not (self.stop or self.killed)
        if self.finished and not may_retry:
            how = f"was stopped from outside ({self.killed})" if self.killed else f"ended as {self.status}"
            raise RunFinished(
                f"Run {start.run_id!r} has finished: it {how}. A run can be started again only if it "
                "paused, crashed or ended on the program's own error; use a new run_id."
            )
        if may_retry:
            self.memory = None  # a retry repeats its steps, and that is no loop
        if self.status != "running" and self.lease <= now:
            self.paused += max(0, now - self.seen)
        first = self.start
        seed = start.seed if may_retry else first.seed  # a paused run from before format 3 keeps having none
        self.start = start._replace(
            task=start.task or first.task, tenant=start.tenant or first.tenant, seed=seed
        )
        self.status, self.stop, self.seen, self.waiting, self.diagnosis = "running", None, now, None, None

    def close(self, end: RunEnd, now: float) -> None:
        """Of processes that share a run, the first to finish it decides how it ended."""
        is_in_use = end.amends and end.status == "complete" and self.status == "running"
        if not (self.finished or is_in_use) or (end.amends and self.status == "complete"):
            self._end(end.status, end.stop)
            self.diagnosis = end.diagnosis or self.diagnosis
        if not end.amends:
            self.lease, self.seconds, self.waiting = 0, end.seconds, None
        self.seen = now
        if end.warnings:
            self.warnings = tuple(dict.fromkeys((*self.warnings, *end.warnings)))[:KEPT_WARNINGS]
        self.hard &= end.hard
        if end.memory is not None:
            self.memory = end.memory

    def kill(self, reason: str, now: float) -> bool:
        """Mark it for whoever works on it. With nobody there to end it, it ends now."""
        if self.finished and self.lease <= now:
            return False
        self.killed = reason
        if self.lease <= now:
            if self.status == "running":
                self.seconds = self.seen - self.started - self.paused
            self.seen = now
            self._end("incomplete", Stop(bound="killed", detail=f"Stopped from outside: {reason}"))
        return True

    def _end(self, status: str, stop: Stop | None) -> None:
        self.status, self.stop = status, stop
        if self.finished:  # with its seed gone, nobody can test a guess against its fingerprints
            self.start = self.start._replace(seed="")

    def grant(self, grants: dict[str, int]) -> dict[str, int]:
        for name, amount in grants.items():
            self.grants[name] = self.grants.get(name, 0) + amount
        return dict(self.grants)

    def state(self, resumed: bool, used: Amounts, estimated: bool) -> SavedRun:
        seconds = max(0, self.seen - self.started - self.paused)
        return SavedRun(resumed, seconds, used, estimated, dict(self.grants), self.memory, self.start.seed)


def gone(run_id: str) -> RunGone:
    return RunGone(f"Run {run_id!r} is no longer in the store, so nothing more can be charged to it.")
