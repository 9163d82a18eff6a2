"""Deliver a stop in the one form that CrewAI neither retries nor hangs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb

import crewai

from loopbound import BudgetExceeded, current_run
from loopbound.adapter import Halt, find, is_refusal

REFUSED = {"refused_by": "loopbound"}
"""The `details` of the failure that stands in for a refused tool's result."""
# A release without it tries a stopped task again, and is refused again.
_Aborted = find("crewai.hooks.dispatch:HookAborted", type("Aborted", (Exception,), {}))
_CREWAI = Path(crewai.__file__).parent  # some releases overwrite their modules' names
_parent_event = find("crewai.events.event_context:get_current_parent_id", lambda: None)
_close_event = find("crewai.events.event_context:pop_event_scope")


@contextmanager
def aborting(*also: type[Halt]) -> Iterator[None]:
    """Turn a refusal into `HookAborted`. `Halt` goes on, to end loops that swallow errors, unless named."""
    kinds: tuple[type[BaseException], ...] = (Exception, *also)
    try:
        yield
    except kinds as error:
        if isinstance(error, _Aborted) or not is_refusal(error) or _is_of_an_inner_run(error):
            raise
        raise _Aborted(str(error)) from error


@contextmanager
def tidy_events() -> Iterator[None]:
    """Close the event scopes that a stop leaves open. At 100 of them, an older CrewAI refuses all work."""
    parent = _parent_event()
    try:
        yield
    finally:
        while _close_event and _parent_event() not in (parent, None):
            _close_event()


def _is_of_an_inner_run(error: BaseException) -> bool:
    run = current_run()
    return isinstance(error, BudgetExceeded) and run is not None and error.outcome.run_id != run.run_id


def raised_by(error: BaseException | None, *paths: str) -> bool:
    """Whether CrewAI's code under one of `paths` raised `error`. Its limits raise built-in exceptions."""
    files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)] if error else []
    return bool(files) and any(Path(files[-1]).is_relative_to(_CREWAI / each) for each in paths)
