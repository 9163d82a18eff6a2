"""What a run has got done."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from loopbound.values.diagnosis import Diagnosis
from loopbound.values.outcome import Outcome, Status

JOURNAL_STEPS = 1000
_UNSET: Any = object()


class Explainer(Protocol):
    def diagnosis(self, *, is_complete: bool) -> Diagnosis | None: ...

    def advice(self) -> str | None:
        """What to change, if the run was not making progress."""


class Work:
    explainer: Explainer | None = None

    def __init__(self) -> None:
        self.value: Any = None
        self.answer: str | None = None
        """What the model said in the last call of a stopped run."""
        self.inner: Outcome | None = None
        """How an adapter's run directly inside this one stopped, if no model has been called since."""
        self._journal: deque[dict[str, Any]] = deque(maxlen=JOURNAL_STEPS)
        self._partial: Any = _UNSET
        self._undo: list[Callable[[], Any]] = []
        self._closers: tuple[Callable[[], None], ...] | None = ()

    def record(self, entry: dict[str, Any]) -> None:
        self._journal.append(entry)

    def set_value(self, value: Any) -> None:
        self.value = value

    def set_partial(self, work: Any) -> None:
        self._partial = work

    def so_far(self) -> Any:
        return list(self._journal.copy()) if self._partial is _UNSET else self._partial

    def inner_run_ended(self, outcome: Outcome, value: Any) -> None:
        self.inner = outcome if outcome.stop or outcome.status is Status.PAUSED else None
        if outcome.status is Status.COMPLETE and self.value is None:
            self.value = value

    def went_on(self) -> None:
        """The code has handled the inner run's stop. A pause stands all the same."""
        if self.inner and self.inner.status is not Status.PAUSED:
            self.inner = None

    def inherit_partial(self) -> None:
        if self._partial is _UNSET and self.inner and self.inner.partial is not None:
            self._partial = self.inner.partial

    def add_undo(self, steps: Iterable[Callable[[], Any]]) -> None:
        self._undo += steps

    def take_undo(self) -> list[Callable[[], Any]]:
        steps, self._undo = self._undo, []
        return steps

    def close_at_end(self, close: Callable[[], None]) -> bool:
        """Have `close`, which may block, called once as the run ends. False if it is too late."""
        if self._closers is not None and close not in self._closers:
            self._closers += (close,)
        return self._closers is not None

    def take_closers(self) -> tuple[Callable[[], None], ...]:
        closers, self._closers = self._closers, None
        return closers or ()
