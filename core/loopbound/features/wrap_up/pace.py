"""Begin a wrap-up while there is still time for one, judged from the run's own slowest steps."""

from loopbound.state.run import RunState

_ANSWER, _LEAST_ANSWER = 3, 1.25
"""An answer is longer than a tool call: it gets this many times the slowest model call."""
_MOST_SHARE = 1 / 3
"""The most of the deadline that is kept for the answer, unless `_LEAST_ANSWER` needs more."""


class Pace:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._slowest_call = self._slowest_gap = 0.0
        self._replied_at: float | None = None

    def note_reply(self, seconds: float, *, is_top: bool) -> None:
        self._slowest_call = max(self._slowest_call, seconds)
        if is_top:
            self._replied_at = self._run.clock.elapsed()

    def is_late(self, *, is_top: bool) -> bool:
        """Whether another ordinary call, and the tools that it asks for, would leave no time to answer."""
        run, call = self._run, self._slowest_call
        if run.bounds.action("seconds") != "wrap_up":
            return False
        needed = call + max(min(_ANSWER * call, _MOST_SHARE * run.bounds.deadline), _LEAST_ANSWER * call)
        if is_top:
            if self._replied_at is not None:
                self._slowest_gap = max(self._slowest_gap, run.clock.elapsed() - self._replied_at)
                self._replied_at = None
            needed += self._slowest_gap
        return run.seconds_left() < needed
