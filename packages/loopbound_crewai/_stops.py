"""Deliver a stop in the one form that CrewAI neither retries nor hangs on."""

from collections.abc import Iterator
from contextlib import contextmanager

from crewai.hooks.dispatch import HookAborted

from loopbound import BudgetExceeded, current_run
from loopbound.adapter import Halt, is_refusal


@contextmanager
def aborting(*also: type[Halt]) -> Iterator[None]:
    """Turn a refusal into `HookAborted`. `Halt` goes on, to end loops that swallow errors, unless named."""
    kinds: tuple[type[BaseException], ...] = (Exception, *also)
    try:
        yield
    except kinds as error:
        if isinstance(error, HookAborted) or not is_refusal(error) or _is_of_an_inner_run(error):
            raise
        raise HookAborted(str(error), source="loopbound") from error


def _is_of_an_inner_run(error: BaseException) -> bool:
    run = current_run()
    return isinstance(error, BudgetExceeded) and run is not None and error.outcome.run_id != run.run_id
