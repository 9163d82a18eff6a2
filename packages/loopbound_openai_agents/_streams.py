"""A streamed call of the runner, whose work is a task. `stream_events` waits for it and raises its error."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import agents.exceptions
import agents.run
from agents import InputGuardrailTripwireTriggered, RunResultStreaming

from loopbound.adapter import Invocation, is_refusal, patch, require, require_parameters
from loopbound_openai_agents import _max_turns
from loopbound_openai_agents._ending import bounded
from loopbound_openai_agents._errors import AgentBudgetExceeded
from loopbound_openai_agents._frame import FRAME, Frame


def install() -> None:
    require_parameters(agents.run, "start_streaming", "streamed_result", "max_turns")
    patch(agents.run, "start_streaming", _start_streaming)


def require_details() -> None:
    require(RunResultStreaming, "_input_guardrails_task")
    require(agents.exceptions, "_mark_error_to_drain_stream_events")


def start_without_hook(
    frame: Frame, invocation: Invocation, start: Callable[[], RunResultStreaming]
) -> RunResultStreaming:
    """For a release with no `start_streaming`: the SDK's task begins inside a run that is open already."""
    try:
        with invocation.active():
            result = start()
    except Exception as error:
        invocation.close(error=error)
        raise
    task: Any = result.run_loop_task
    result.run_loop_task = asyncio.create_task(_bounded(frame, result, lambda: task))
    return result


async def _start_streaming(original: Callable[..., Awaitable[None]], /, **options: Any) -> None:
    if not (frame := FRAME.get()):
        return await original(**options)

    async def work() -> None:
        with _max_turns.default_lifted(frame, options):
            await original(**options)

    return await _bounded(frame, options["streamed_result"], work)


async def _bounded(frame: Frame, result: RunResultStreaming, work: Callable[[], Awaitable[None]]) -> None:
    frame.result, left_early = result, asyncio.CancelledError()
    earlier = len(result.input_guardrail_results)  # a resumed state brings its old verdicts along

    async def to_its_end() -> None:
        try:
            await work()
        except (Exception, asyncio.CancelledError) as error:
            # A refusal, or the cancellation that a guardrail sends, gives way to the guardrail's error.
            task = asyncio.current_task()
            gives_way = is_refusal(error) if isinstance(error, Exception) else task and task.cancelling()
            if not (gives_way and _guardrail_error(result, earlier)):
                raise
        if failure := _guardrail_error(result, earlier):
            raise failure
        if frame.out_of_turns and not frame.finished:
            raise frame.out_of_turns  # the SDK leaves this to the stream's reader
        if not (frame.finished or result.interruptions or result.final_output):
            raise left_early  # cancel(mode="after_turn")

    try:
        await bounded(frame, to_its_end if frame.invocation else work)
    except asyncio.CancelledError as error:
        if error is not left_early:
            raise
    except AgentBudgetExceeded as stop:
        result._input_guardrails_task = None  # or its refusal would be raised in place of the stop
        getattr(agents.exceptions, "_mark_error_to_drain_stream_events", id)(stop)
        raise
    finally:
        if not result.is_complete and result.run_loop_task:  # the run did not open, and the reader waits
            result.run_loop_task.add_done_callback(lambda _: result.cancel())


def _guardrail_error(result: RunResultStreaming, earlier: int) -> BaseException | None:
    """An input guardrail runs beside the stream's task. Its error or tripwire is how the run ended."""
    task = getattr(result, "_input_guardrails_task", None)
    error = task.exception() if task and task.done() and not task.cancelled() else None
    tripped = (each for each in result.input_guardrail_results[earlier:] if each.output.tripwire_triggered)
    return error or next(map(InputGuardrailTripwireTriggered, tripped), None)
