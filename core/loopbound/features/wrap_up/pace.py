"""Begin a wrap-up while there is still time for one, judged from the run's own slowest steps."""

from loopbound.features.wrap_up.last_call import is_top
from loopbound.state import events
from loopbound.state.breach import out_of_time
from loopbound.state.run import RunState
from loopbound.state.scope import Scope

_ANSWER, _LEAST_ANSWER = 3, 1.25
"""An answer is longer than a tool call: it gets this many times the slowest model call."""
_MOST_SHARE = 1 / 3
"""The most of the deadline that is kept for the answer, unless `_LEAST_ANSWER` needs more."""


def note_reply(scope: Scope, seconds: float) -> None:
    for run in scope.run.chain:
        run.attached(_Pace).note_reply(seconds, scope)


def wrap_up_if_late(scope: Scope) -> None:
    for run in scope.run.chain:
        if (
            run.bounds.action("seconds") == "wrap_up"
            and not run.wrap_up.due
            and run.attached(_Pace).is_late(scope)
        ):
            run.wrap_up.make_due(out_of_time(run, ", keeping the rest to wrap up").stop)
            events.announce_stop(run)


class _Pace:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._slowest_call = self._slowest_gap = 0.0
        self._replied_at: float | None = None

    def note_reply(self, seconds: float, scope: Scope) -> None:
        self._slowest_call = max(self._slowest_call, seconds)
        if is_top(scope, self._run):
            self._replied_at = self._run.clock.elapsed()

    def is_late(self, scope: Scope) -> bool:
        """Whether another ordinary call, and the tools that it asks for, would leave no time to answer."""
        run, call = self._run, self._slowest_call
        needed = call + max(min(_ANSWER * call, _MOST_SHARE * run.bounds.deadline), _LEAST_ANSWER * call)
        if is_top(scope, run):
            if self._replied_at is not None:
                self._slowest_gap = max(self._slowest_gap, run.clock.elapsed() - self._replied_at)
                self._replied_at = None
            needed += self._slowest_gap
        return run.seconds_left() < needed
