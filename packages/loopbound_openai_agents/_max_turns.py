"""The SDK's own limit."""

import inspect
from typing import Any

import agents.run
from agents import Runner

from loopbound import Budget
from loopbound.adapter import require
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
    default = vars(agents.run)["DEFAULT_MAX_TURNS"] = _Default(vars(agents.run)["DEFAULT_MAX_TURNS"])
    for method in (Runner.run, Runner.run_sync, Runner.run_streamed):
        function = inspect.unwrap(getattr(method, "__func__", method))
        if "max_turns" in (function.__kwdefaults__ or ()):
            function.__kwdefaults__["max_turns"] = default
        elif function.__defaults__:
            names = function.__code__.co_varnames[: function.__code__.co_argcount]
            pairs = zip(names[-len(function.__defaults__) :], function.__defaults__, strict=True)
            function.__defaults__ = tuple(default if name == "max_turns" else each for name, each in pairs)


def set_by_user(frame: Frame) -> int | None:
    return None if isinstance(frame.max_turns, _Default) else frame.max_turns


def gives_way(frame: Frame) -> bool:
    """Whether the limit is only the SDK's default, and the frame's open run will end a runaway."""
    return isinstance(frame.max_turns, _Default) and bool(frame.invocation and frame.invocation.enforces)


def watched(handlers: dict[str, Any] | None, frame: Frame) -> dict[str, Any]:
    """The user's error handlers. One for `max_turns` would make running out of turns look like success."""
    own = (handlers or {}).get("max_turns")

    def on_max_turns(data: Any) -> Any:
        frame.out_of_turns = True
        return own(data) if own else None

    return {**(handlers or {}), "max_turns": on_max_turns}
