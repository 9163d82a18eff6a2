"""The SDK's own limit."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import agents.run
from agents import Runner, RunState

from loopbound import Budget
from loopbound.adapter import replace, require
from loopbound_openai_agents._frame import Frame


def budget_from(max_turns: int | None = None, **fields: Any) -> Budget:
    """The budget in which `max_turns` counts every model request.

    Args:
        max_turns: What you would give to `Runner.run`.
        **fields: More fields of `Budget`, which also replace those.
    """
    limits: dict[str, Any] = {} if max_turns is None else {"model_calls": max_turns}
    return Budget(**limits | fields)


class _Default(int):
    """Equal to the SDK's default, and told apart from the same number given by a user."""


def install() -> None:
    # Wrapping these methods would miss the first call: `Runner.run` is looked up before its hooks are built.
    require(agents.run, "DEFAULT_MAX_TURNS")
    require(RunState, "_max_turns")
    default = _Default(agents.run.DEFAULT_MAX_TURNS)
    replace(agents.run, "DEFAULT_MAX_TURNS", default)
    for method in (Runner.run, Runner.run_sync, Runner.run_streamed):
        function = inspect.unwrap(getattr(method, "__func__", method))
        if "max_turns" in (function.__kwdefaults__ or ()):
            replace(function, "__kwdefaults__", function.__kwdefaults__ | {"max_turns": default})
        elif defaults := function.__defaults__:
            names = function.__code__.co_varnames[: function.__code__.co_argcount][-len(defaults) :]
            values = (
                default if name == "max_turns" else it for name, it in zip(names, defaults, strict=True)
            )
            replace(function, "__defaults__", tuple(values))


def read(frame: Frame, options: dict[str, Any]) -> None:
    """Note a call's limit, and whether it is only the default. The SDK is given a plain `int`."""
    limit = options.get("max_turns", getattr(agents.run, "DEFAULT_MAX_TURNS", None))
    if is_default := isinstance(limit, _Default):
        options["max_turns"] = limit = int(limit)
    if frame.state:
        limit = getattr(frame.state, "_max_turns", None)
        is_default = isinstance(limit, float)
    frame.max_turns, frame.has_default_turns = limit, is_default
    frame.handles_turns = bool((options.get("error_handlers") or {}).get("max_turns"))


@contextmanager
def default_lifted(frame: Frame, options: dict[str, Any]) -> Iterator[None]:
    """A block with no `max_turns`, if that is only the default and a run will end a runaway.

    Whoever gives a handler for `max_turns` relies on the default, so then it stays.
    """
    invocation = next((each.invocation for each in frame.chain() if each.invocation), None)
    if frame.has_default_turns and invocation and invocation.enforces:
        frame.lifted_turns = not frame.handles_turns or invocation.stops_at_framework_limit
    if frame.lifted_turns:
        options["max_turns"] = None
        if frame.result:
            frame.result.max_turns = None
        elif frame.state:
            frame.state._max_turns = None
    try:
        yield
    finally:
        keep_a_limit(frame, has_ended=True)


def keep_a_limit(frame: Frame, *, has_ended: bool = False) -> None:
    """Put a `max_turns` back on the state and the result, which may be resumed with no budget.

    A float stays a float through JSON, which is how `read` knows this limit from one that a user set.
    """
    if not frame.lifted_turns:
        return
    default = int(agents.run.DEFAULT_MAX_TURNS)
    if state := frame.state:
        state._max_turns = cast(int, frame.max_turns) + len(frame.responses)
    if result := frame.result:
        turns = len(result.raw_responses)
        if result.final_output is not None:
            result.max_turns = max(default, turns)
        else:  # a stream's reader checks this limit, so one that is still at work always needs room
            room = default if has_ended and turns < default else turns + default
            result.max_turns = cast(int, float(room))


def watched(handlers: dict[str, Any] | None, frame: Frame) -> dict[str, Any]:
    """The user's error handlers. One for `max_turns` must not make the outcome look complete."""
    own = (handlers or {}).get("max_turns")

    def on_max_turns(data: Any) -> Any:
        frame.out_of_turns = data.error
        return own(data) if own else None

    return {**(handlers or {}), "max_turns": on_max_turns}
