"""End a run as the runner's call ended, and turn a stop into the SDK's kind of error."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import fields
from typing import Any

from agents import ItemHelpers, MaxTurnsExceeded, ModelBehaviorError, RunErrorDetails

from loopbound import BudgetExceeded
from loopbound.adapter import Invocation
from loopbound_openai_agents._errors import AgentBudgetExceeded, AgentTurnsExceeded, ComputerRefused
from loopbound_openai_agents._frame import Frame
from loopbound_openai_agents._pauses import pause_key


class RunnerInvocation(Invocation):
    def __init__(self, frame: Frame, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.frame = frame

    def ending(self, value: Any, error: BaseException | None) -> str | None:
        data, result = _run_data(self.frame), self.frame.result
        items = [item.to_input_item() for item in data.new_items if item.type != "tool_approval_item"]
        self.run.partial = ItemHelpers.input_to_new_input_list(data.input) + [
            {name: value for name, value in item.items() if name != "status" or value} for item in items
        ]
        return pause_key(result.interruptions) if result and not error else None


async def bounded(frame: Frame, work: Callable[[], Awaitable[None]]) -> None:
    """Do a call of the runner, in the frame's run if it has one."""

    async def watched() -> Any:
        try:
            await work()
        except asyncio.CancelledError:
            frame.cancelled = True
            raise
        except Exception as error:
            frame.error = error
            if not (invocation and _is_a_stop(frame, invocation, error)):
                raise
        if invocation and frame.out_of_turns:
            limit = frame.max_turns
            detail = f"The Agents SDK stopped at max_turns={limit}. Raise it, or leave it to the budget."
            invocation.framework_limit(detail, limit)
        return frame.result.final_output if frame.result else None

    if not (invocation := frame.invocation):
        await watched()
        return
    try:
        await invocation.acall(watched)
    except BudgetExceeded as exceeded:
        if not frame.out_of_turns or invocation.enforces:
            stop = (AgentTurnsExceeded if frame.out_of_turns else AgentBudgetExceeded)(exceeded.outcome)
            stop.run_data = _run_data(frame)
            raise stop from None
        if frame.error:  # in shadow mode the SDK's own ending stands
            raise frame.error from None


def _is_a_stop(frame: Frame, invocation: Invocation, error: Exception) -> bool:
    """Whether `error` is what the SDK makes of its own limit, or of a reply that the budget cut short."""
    if isinstance(error, ComputerRefused):
        invocation.framework_limit(str(error))
    if isinstance(error, MaxTurnsExceeded) and frame.out_of_turns:
        return True
    return bool(invocation.run.stop) and isinstance(error, ModelBehaviorError | ComputerRefused)


def _run_data(frame: Frame) -> RunErrorDetails:
    if isinstance(data := getattr(frame.error, "run_data", None), RunErrorDetails):
        return data
    if not (
        result := frame.result
    ):  # the runner kept nothing, so this is the latest turn as the hooks saw it
        return RunErrorDetails(frame.history, [], frame.responses, frame.agent, frame.context, [], [])
    # A result has every field of the details, under the same name.
    return RunErrorDetails(**{each.name: getattr(result, each.name) for each in fields(RunErrorDetails)})
