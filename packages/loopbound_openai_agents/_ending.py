"""End a run as the runner's call ended, and turn a stop into the SDK's kind of error."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any

from agents import AgentsException, ItemHelpers, MaxTurnsExceeded, ModelBehaviorError, RunErrorDetails

from loopbound import BudgetExceeded
from loopbound.adapter import Invocation
from loopbound_openai_agents._errors import AgentBudgetExceeded, ComputerRefused
from loopbound_openai_agents._frame import Frame
from loopbound_openai_agents._pauses import pause_key


class RunnerInvocation(Invocation):
    def __init__(self, frame: Frame, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.frame = frame

    def ending(self, value: Any, error: BaseException | None) -> str | None:
        self.frame.error, limit, out_of_turns = error, self.frame.max_turns, self.frame.out_of_turns
        if isinstance(error, ComputerRefused):
            self.framework_limit(str(error), error=error)
        elif out_of_turns and isinstance(error, MaxTurnsExceeded | None):
            detail = f"The Agents SDK stopped at max_turns={limit}. Raise it, or leave it to the budget."
            self.framework_limit(detail, limit, error=error or out_of_turns)
        data, result = _run_data(self.frame), self.frame.result
        items = [item.to_input_item() for item in data.new_items if item.type != "tool_approval_item"]
        self.run.partial = ItemHelpers.input_to_new_input_list(data.input) + [
            {name: value for name, value in item.items() if name != "status" or value} for item in items
        ]
        return pause_key(result.interruptions) if result and not error else None

    def follows_from_stop(self, error: BaseException) -> bool:
        """What the SDK makes of a reply that the budget cut short."""
        return isinstance(error, ModelBehaviorError)


async def bounded(frame: Frame, work: Callable[[], Awaitable[None]]) -> None:
    """Do a call of the runner, in the frame's run if it has one."""

    async def watched() -> Any:
        try:
            await work()
        except asyncio.CancelledError:
            frame.cancelled = True
            raise
        return frame.result.final_output if frame.result else None

    if not frame.invocation:
        await watched()
        return
    try:
        await frame.invocation.acall(watched)
    except BudgetExceeded as exceeded:
        stop = exceeded if isinstance(exceeded, AgentsException) else AgentBudgetExceeded(exceeded.outcome)
        stop.run_data = _run_data(frame)
        raise stop from None


def _run_data(frame: Frame) -> RunErrorDetails:
    if isinstance(data := getattr(frame.error, "run_data", None), RunErrorDetails):
        return data
    if not (result := frame.result):  # the runner kept nothing, so give the latest turn as the hooks saw it
        return RunErrorDetails(frame.history, [], frame.responses, frame.agent, frame.context, [], [])
    # A result has every field of the details, under the same name.
    return RunErrorDetails(**{each.name: getattr(result, each.name) for each in fields(RunErrorDetails)})
