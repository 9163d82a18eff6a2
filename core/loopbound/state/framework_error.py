"""A framework's error for its own limit, made a `BudgetExceeded` too, so that a handler for either works."""

from functools import cache
from typing import Any

from loopbound.values.outcome import BudgetExceeded, Outcome


class FrameworkError(BudgetExceeded):
    """The base of such errors. Each has the type, the message and the fields of the framework's own."""

    _original: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        return with_outcome, (self._original, self.outcome)


def with_outcome(error: BaseException, outcome: Outcome) -> FrameworkError:
    """A copy of `error` that is also a `BudgetExceeded`."""
    original = error._original if isinstance(error, FrameworkError) else error
    own: type = type(original)
    kind = _also_exceeded(own)
    copy = kind.__new__(kind)
    vars(copy).update(vars(error), _original=original, outcome=outcome)
    copy.args, copy.__cause__ = error.args, error.__cause__
    return copy.with_traceback(error.__traceback__)


@cache
def _also_exceeded(kind: type) -> type[FrameworkError]:
    fields = {"__module__": kind.__module__, "__reduce__": FrameworkError.__reduce__}
    return type(kind.__name__, (kind, FrameworkError), fields)
