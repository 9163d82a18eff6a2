"""A stop, in the SDK's terms. The runner attaches its work so far to an `AgentsException` only."""

from collections.abc import Iterator
from contextlib import contextmanager

from agents import AgentsException

from loopbound import BudgetExceeded, Outcome
from loopbound.adapter import is_refusal


class AgentBudgetExceeded(BudgetExceeded, AgentsException):
    """A run was stopped. It has loopbound's `outcome` and the SDK's `run_data`."""

    def __init__(self, outcome: Outcome) -> None:
        BudgetExceeded.__init__(self, outcome)
        self.run_data = None


class ComputerRefused(AgentsException):
    """A computer call was refused, and the API has no way to tell the model so."""


@contextmanager
def refusals_for_the_runner() -> Iterator[None]:
    try:
        yield
    except AgentsException:
        raise
    except BudgetExceeded as stop:
        raise AgentBudgetExceeded(stop.outcome) from None
    except Exception as error:
        if is_refusal(error):
            raise AgentsException(str(error)) from error
        raise
