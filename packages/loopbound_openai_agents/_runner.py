"""Open a run around each call of the runner that has `BudgetHooks`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import agents.exceptions
import agents.run
from agents import (
    Agent,
    AgentsException,
    ItemHelpers,
    MaxTurnsExceeded,
    ModelBehaviorError,
    RunContextWrapper,
    RunErrorDetails,
    RunResult,
    RunResultStreaming,
    RunState,
    TResponseInputItem,
)
from agents.run import AgentRunner
from agents.run_internal.items import run_items_to_input_items
from agents.run_internal.run_steps import QueueCompleteSentinel

from loopbound import BudgetExceeded, current_run
from loopbound.adapter import Adapter, Invocation, patch, require, setting
from loopbound_openai_agents import _max_turns
from loopbound_openai_agents._errors import AgentBudgetExceeded, AgentTurnsExceeded, ComputerRefused
from loopbound_openai_agents._frame import FRAME, Frame, RunnerCall
from loopbound_openai_agents._pauses import pause_key

Result = RunResult | RunResultStreaming


def install() -> None:
    require(RunResultStreaming, "_input_guardrails_task", "_cancel_mode")
    require(agents.exceptions, "_mark_error_to_drain_stream_events")
    patch(agents.run, "start_streaming", _start_streaming)
    patch(AgentRunner, "run", _run)  # run_sync calls it
    patch(AgentRunner, "run_streamed", _run_streamed)


def _new_frame(agent: Agent[Any], given: Any, options: dict[str, Any]) -> Frame | None:
    """None for a call that is outside any run. With `BudgetHooks`, `options` are adjusted for the run."""
    hooks, context = options.get("hooks"), options.get("context")
    state = given if isinstance(given, RunState) else None
    max_turns, is_default = _max_turns.read(options, state)
    if not (isinstance(hooks, Adapter) or current_run()):
        return None
    if state and context is None:
        context = state._context
    if not isinstance(context, RunContextWrapper):
        context = RunContextWrapper(context)
    frame = Frame(agent, state._original_input if state else given, context, hooks, max_turns, is_default)
    if isinstance(hooks, Adapter):
        options["error_handlers"] = _max_turns.watched(options.get("error_handlers"), frame)
        frame.invocation = frame.bounded_by = Invocation(
            hooks,
            RunnerCall(agent, given, context.context),
            native=lambda: _max_turns.budget_from(None if is_default else max_turns),
            resumes=pause_key(state.get_interruptions()) if state else None,
        )
    elif outer := FRAME.get():
        frame.bounded_by = outer.bounded_by
    return frame


async def _run(
    original: Callable[..., Awaitable[RunResult]],
    runner: AgentRunner,
    starting_agent: Agent[Any],
    input: Any,
    **options: Any,
) -> RunResult:
    frame = _new_frame(starting_agent, input, options)

    async def work() -> RunResult:
        if not (frame and _max_turns.gives_way(frame)):
            return await original(runner, starting_agent, input, **options)
        if isinstance(input, RunState):
            input._max_turns = None
        result = await original(runner, starting_agent, input, **options | {"max_turns": None})
        _max_turns.hand_back(result)
        return result

    with setting(FRAME, frame):
        if not (frame and (invocation := frame.invocation)):
            return await work()
        await invocation.aopen()
        try:
            result = await invocation.until_deadline(work())
        except BaseException as error:
            await _close(invocation, frame, None, error)
            raise
        await _close(invocation, frame, result, None)
        return result


def _run_streamed(
    original: Callable[..., RunResultStreaming],
    runner: AgentRunner,
    starting_agent: Agent[Any],
    input: Any,
    **options: Any,
) -> RunResultStreaming:
    with setting(FRAME, _new_frame(starting_agent, input, options)):  # the stream's task takes a copy
        return original(runner, starting_agent, input, **options)


async def _start_streaming(
    original: Callable[..., Awaitable[None]], *, streamed_result: RunResultStreaming, **options: Any
) -> None:
    """The whole of a streamed run's task. `stream_events` waits for it, and raises its error."""
    frame, result = FRAME.get(), streamed_result

    async def work() -> None:
        if lifts := frame and _max_turns.gives_way(frame):
            options["max_turns"] = options["run_state"]._max_turns = result.max_turns = None
        await original(streamed_result=result, **options)
        if lifts:
            _max_turns.hand_back(result)

    if not (frame and (invocation := frame.invocation)):
        return await work()
    try:
        await invocation.aopen()
    except Exception:
        result.is_complete = True
        result._event_queue.put_nowait(QueueCompleteSentinel())
        raise
    try:
        try:
            await invocation.until_deadline(work())
        except BaseException as error:
            await _close(invocation, frame, result, _guardrail_error(result) or error)
            raise
        if result._cancel_mode != "none" and result.final_output is None and not result.interruptions:
            with suppress(BudgetExceeded):
                await invocation.aclose(error=asyncio.CancelledError())
        else:
            await _close(invocation, frame, result, _guardrail_error(result))
    except AgentBudgetExceeded as stop:
        result._input_guardrails_task = None  # or its refusal would be raised in place of the stop
        agents.exceptions._mark_error_to_drain_stream_events(stop)
        raise
    return None


def _guardrail_error(result: RunResultStreaming) -> BaseException | None:
    """An input guardrail that raises cancels the stream's task, and its error is the real one."""
    task = result._input_guardrails_task
    return task.exception() if task and task.done() and not task.cancelled() else None


async def _close(
    invocation: Invocation, frame: Frame, result: Result | None, error: BaseException | None
) -> None:
    """End the run. Returns if the runner's result or error stands, and raises a stop."""
    run, data = invocation.run, _run_data(frame, result, error)
    if frame.out_of_turns:
        detail = (
            f"The Agents SDK stopped at max_turns={frame.max_turns}. Raise it, or leave it to the budget."
        )
        invocation.framework_limit(detail, frame.max_turns)
    if isinstance(error, ComputerRefused):
        invocation.framework_limit(str(error))
    if run.stop and isinstance(error, ModelBehaviorError | MaxTurnsExceeded | ComputerRefused):
        error = None  # what the SDK makes of its own limit, or of a reply that the budget cut short
    value = result.final_output if result else None
    paused = pause_key(result.interruptions) if result and not error else None
    run.partial = _history(data)
    try:
        await invocation.aclose(value, error=error, paused=paused)
    except BudgetExceeded as exceeded:
        if frame.out_of_turns and not invocation.enforces:
            return  # in shadow mode the SDK's own ending stands
        stop = (AgentTurnsExceeded if frame.out_of_turns else AgentBudgetExceeded)(exceeded.outcome)
        stop.run_data = data
        raise stop from None


def _run_data(frame: Frame, result: Result | None, error: BaseException | None) -> RunErrorDetails:
    if isinstance(error, AgentsException) and (data := error.run_data):
        return data
    if not result:  # the runner kept nothing, so this is the latest turn as the hooks saw it
        return RunErrorDetails(frame.history, [], frame.responses, frame.agent, frame.context, [], [])
    return RunErrorDetails(
        result.input,
        result.new_items,
        result.raw_responses,
        result.last_agent,
        result.context_wrapper,
        result.input_guardrail_results,
        result.output_guardrail_results,
        result.tool_input_guardrail_results,
        result.tool_output_guardrail_results,
    )


def _history(data: RunErrorDetails) -> list[TResponseInputItem]:
    return ItemHelpers.input_to_new_input_list(data.input) + run_items_to_input_items(data.new_items)
