"""Open a run around each call of the runner that has `BudgetHooks`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import agents.run
from agents import Agent, RunContextWrapper, RunState
from agents.lifecycle import RunHooksBase

from loopbound import current_run
from loopbound.adapter import Adapter, patch, require, setting
from loopbound_openai_agents import _max_turns, _streams
from loopbound_openai_agents._ending import RunnerInvocation, bounded
from loopbound_openai_agents._frame import FRAME, Frame, RunnerCall
from loopbound_openai_agents._optional import ANSWERS, HOOKS, RESUMES, STREAMS
from loopbound_openai_agents._pauses import pause_key
from loopbound_openai_agents._watching import WatchingHooks

Method = Callable[..., Any]


def install() -> None:
    require(agents.run, "AgentRunner")
    patch(agents.run.AgentRunner, "run", _run)  # run_sync calls it
    patch(agents.run.AgentRunner, "run_streamed", _run_streamed)
    for hook in HOOKS:
        hook()


def _new_frame(agent: Agent[Any], given: Any, options: dict[str, Any]) -> Frame | None:
    """None for a call that is outside any run. Otherwise `options` are adjusted for the run."""
    hooks, context = options.get("hooks"), options.get("context")
    state = given if isinstance(given, RunState) else None
    if context is None:
        context = getattr(state, "_context", None)
    if not isinstance(context, RunContextWrapper):
        context = RunContextWrapper(context)
    history = getattr(state, "_original_input", []) if state else given
    frame = Frame(FRAME.get(), hooks, state, agent, history, context)
    _max_turns.read(frame, options)
    if not isinstance(hooks, Adapter):
        if not current_run():
            return None
        if isinstance(hooks, RunHooksBase | None):  # the runner is the one to refuse any others
            frame.hooks = options["hooks"] = WatchingHooks(hooks)
        return frame
    options["error_handlers"] = _max_turns.watched(options.get("error_handlers"), frame)
    frame.invocation = RunnerInvocation(
        frame,
        hooks,
        RunnerCall(agent, given, context.context),
        native=lambda: _max_turns.budget_from(None if frame.has_default_turns else frame.max_turns),
        resumes=pause_key(state.get_interruptions()) if state else None,
        hooks=[*HOOKS, RESUMES, ANSWERS] if state else HOOKS,
    )
    return frame


async def _run(original: Method, runner: object, starting_agent: Any, input: Any, **options: Any) -> Any:
    if not (frame := _new_frame(starting_agent, input, options)):
        with setting(FRAME, None):
            return await original(runner, starting_agent, input, **options)

    async def work() -> None:
        with _max_turns.default_lifted(frame, options):
            frame.result = await original(runner, starting_agent, input, **options)

    with setting(FRAME, frame):
        await bounded(frame, work)
    return frame.result


def _run_streamed(original: Method, runner: object, starting_agent: Any, input: Any, **options: Any) -> Any:
    frame = _new_frame(starting_agent, input, options)
    start = partial(original, runner, starting_agent, input, **options)
    with setting(FRAME, frame):  # the stream's task takes a copy
        if frame and frame.invocation and not STREAMS():
            return _streams.start_without_hook(frame, frame.invocation.open(), start)
        return start()
