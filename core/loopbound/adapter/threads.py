"""How an adapter keeps a set deadline in sync code. Each of these raises `BudgetExceeded` when it passes."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from types import FrameType
from typing import Any, TypeVar, cast

from loopbound.api.install import install
from loopbound.api.runner import GRACE
from loopbound.patching.registry import patch
from loopbound.state import interrupt
from loopbound.state.refusal import Refused, exceeded
from loopbound.state.scope import Scope, call_within, current

T = TypeVar("T")
_ONLY_PASS_ON = ("submit", "map", "<listcomp>", "run_in_executor", "to_thread")
"""How the names of such functions end, also in the wrappers that tracing libraries put around them."""


def interruptible(what: str, fn: Callable[[], T], grace: float = GRACE) -> T:
    """Call `fn` on this thread, and interrupt it here at a set deadline.

    Args:
        what: The work's name in a message, such as `Node "plan"`.
        fn: The work.
        grace: The seconds that steps inside it get to end first.
    """
    return _keep_deadline(interrupt.interruptible, current(), what, fn, grace)


def leavable(what: str, fn: Callable[[], T], grace: float = GRACE) -> T:
    """For work that the framework has handed to this thread: call `fn` on one that can be left behind.

    Args:
        what: The work's name in a message, such as `Node "plan"`.
        fn: The work.
        grace: The seconds that steps inside it get to end first.
    """
    return _keep_deadline(interrupt.handed_over, current(), what, fn, grace)


def _keep_deadline(
    way: Callable[..., object], scope: Scope | None, what: str, fn: Callable[[], T], grace: float
) -> T:
    if scope is None:
        return fn()
    try:
        return cast(T, way(scope.run, what, lambda: call_within(scope, fn), grace))
    except Refused as refusal:
        raise exceeded(scope.run, refusal.stopped) from None


def leave_pool_work(grace_for: Callable[[str], float | None]) -> None:
    """Make what a framework hands to a thread pool `leavable`, since a pool waits for a thread that hangs.

    Args:
        grace_for: Gets the name of the module that hands work over. Returns the `grace` for that work, or
            None to leave it alone.
    """

    @wraps(grace_for)
    def submit(original: Callable[..., Any], pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if not (scope and scope.run.has_set_deadline()) or (grace := grace_for(_submitter())) is None:
            return original(pool, fn, *args, **kwargs)
        what = f'Work of "{scope.label}"' if scope.label else "Work in a thread pool"
        work = partial(fn, *args, **kwargs)
        return original(pool, _keep_deadline, interrupt.handed_over, scope, what, work, grace)

    install()  # the core's own patch must lie beneath this one, since it hides the run from what it calls
    patch(ThreadPoolExecutor, "submit", submit)


def _submitter() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not (frame.f_code.co_name.endswith(_ONLY_PASS_ON) or module.startswith("loopbound.")):
            return module
        frame = frame.f_back
    return ""
