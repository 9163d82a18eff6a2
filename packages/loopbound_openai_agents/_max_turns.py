"""The SDK's own limit."""

import inspect
from typing import Any

import agents.run
from agents import Runner, RunResult, RunResultStreaming, RunState

from loopbound import Budget
from loopbound.adapter import replace, require
from loopbound_openai_agents._frame import Frame


def budget_from(max_turns: int | None = None, **fields: Any) -> Budget:
    """The budget in which `max_turns` counts every model request. `fields` are further `Budget` fields."""
    limits: dict[str, Any] = {} if max_turns is None else {"model_calls": max_turns}
    return Budget(**limits | fields)


class _Default(int):
    """Equal to the SDK's default, and told apart from the same number given by a user."""


def install() -> None:
    # Wrapping these methods would miss the first call: `Runner.run` is looked up before its hooks are built.
    require(agents.run, "DEFAULT_MAX_TURNS")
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


def read(options: dict[str, Any], state: RunState[Any] | None) -> tuple[int | None, bool]:
    """A call's limit, and whether it is only the default. The SDK is given a plain `int`."""
    limit = options.get("max_turns", agents.run.DEFAULT_MAX_TURNS)
    if is_default := isinstance(limit, _Default):
        options["max_turns"] = limit = int(limit)
    return (state._max_turns, isinstance(state._max_turns, float)) if state else (limit, is_default)


def gives_way(frame: Frame) -> bool:
    """Whether the limit is only the SDK's default, and the run around the frame will end a runaway."""
    return frame.has_default_turns and bool(frame.bounded_by and frame.bounded_by.enforces)


def hand_back(result: RunResult | RunResultStreaming) -> None:
    """Give a paused result the default's turns again, in case its state is resumed with no budget.

    A float stays a float through JSON, which is how `read` knows this limit from one that a user set.
    """
    if result.interruptions:
        result.max_turns = float(len(result.raw_responses) + agents.run.DEFAULT_MAX_TURNS)  # type: ignore[assignment]


def watched(handlers: dict[str, Any] | None, frame: Frame) -> dict[str, Any]:
    """The user's error handlers. One for `max_turns` would make running out of turns look like success."""
    own = (handlers or {}).get("max_turns")

    def on_max_turns(data: Any) -> Any:
        frame.out_of_turns = True
        return own(data) if own else None

    return {**(handlers or {}), "max_turns": on_max_turns}
