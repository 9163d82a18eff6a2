"""The object that a user adds to an agent."""

from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from loopbound.adapter import Adapter
from loopbound_pydantic_ai._run import BoundedRun


class BudgetCapability(Adapter, AbstractCapability[Any]):
    """Put each run of an agent under `budget`. With none, join the open run or enforce its `UsageLimits`.

    `tenant`, `caps`, `run_id`, `task` and `decision` are values, or functions of the `RunContext`.
    """

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__  # not the dataclass's

    @classmethod
    def get_serialization_name(cls) -> None:
        """It cannot be written in an agent spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return BoundedRun(self)
