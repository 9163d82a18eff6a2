"""AutoGen's own limits: what they become as a budget, and which of them have fired."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

from autogen_agentchat.base import AndTerminationCondition, OrTerminationCondition, TerminationCondition
from autogen_agentchat.conditions import MaxMessageTermination, TimeoutTermination, TokenUsageTermination
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat

from loopbound import Budget
from loopbound.adapter import Adapter

_BOUNDS: dict[type, dict[str, str]] = {
    MaxMessageTermination: {"model_calls": "max_messages"},
    TimeoutTermination: {"seconds": "timeout_seconds"},
    TokenUsageTermination: {
        "tokens": "max_total_token",
        "input_tokens": "max_prompt_token",
        "output_tokens": "max_completion_token",
    },
}
"""For each kind of limit, the bounds that it becomes and their names in its configuration."""
_MAGENTIC_ONE_TURNS = 20
_chose_max_turns: WeakSet[BaseGroupChat] = WeakSet()


class Limit(NamedTuple):
    """One of AutoGen's limits has ended a team. `figure` is its number of messages, turns or seconds."""

    figure: float | None


def budget_from(source: BaseGroupChat | TerminationCondition, **fields: Any) -> Budget:
    """The budget that a team's or a condition's own limits ask for.

    Args:
        source: The team or the termination condition.
        **fields: More fields of `Budget`, which also replace those.
    """
    if isinstance(source, TerminationCondition):
        return Budget(**_limits(source) | fields)
    if not isinstance(source, BaseGroupChat):
        raise TypeError(f"budget_from takes a team or a termination condition, not {type(source).__name__}.")
    turns = None if has_default_turns(source) else getattr(source, "_max_turns", None)
    found = [*map(_limits, parts(source)), {"model_calls": turns} if turns else {}]
    return Budget(**_lowest(found) | fields)


def _limits(condition: TerminationCondition) -> dict[str, Any]:
    for kind, names in _BOUNDS.items():
        if isinstance(condition, kind):
            config = condition.dump_component().config
            return {bound: config[name] for bound, name in names.items() if config.get(name) is not None}
    if not isinstance(condition, OrTerminationCondition | AndTerminationCondition):
        return {}
    found = [_limits(part) for part in parts(condition) if not isinstance(part, Adapter)]
    if isinstance(condition, OrTerminationCondition):
        return _lowest(found)
    # Under &, a limit ends nothing until all the other parts agree.
    shared = [bound for bound in _lowest(found) if all(bound in each for each in found)]
    return {bound: max(each[bound] for each in found) for bound in shared}


def _lowest(found: list[dict[str, Any]]) -> dict[str, Any]:
    return {bound: min(each[bound] for each in found if bound in each) for part in found for bound in part}


def parts(holder: BaseGroupChat | TerminationCondition) -> Iterator[TerminationCondition]:
    """The conditions that a team or a joined condition holds."""
    for value in vars(holder).values():
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, TerminationCondition):
                yield each


def adapters_in(team: BaseGroupChat) -> list[Adapter]:
    """Each BudgetTermination in the team's condition, once."""
    found: dict[int, TerminationCondition] = {}
    pending = list(parts(team))
    while pending:
        if id(each := pending.pop()) not in found:
            found[id(each)] = each
            pending += parts(each)
    return [each for each in found.values() if isinstance(each, Adapter)]


def fired(holder: BaseGroupChat | TerminationCondition) -> list[TerminationCondition]:
    """The single conditions that are ending a team. Ask before they are reset."""
    if isinstance(holder, TerminationCondition) and not holder.terminated:
        return []
    if isinstance(holder, BaseGroupChat | OrTerminationCondition | AndTerminationCondition):
        return [each for part in parts(holder) for each in fired(part)]
    return [holder]


def as_limit(conditions: list[TerminationCondition]) -> Limit | None:
    """The limit that ended a team, if all of `conditions` are limits."""
    if not all(isinstance(each, tuple(_BOUNDS)) for each in conditions):
        return None
    bounds = _lowest([_limits(each) for each in conditions])
    return Limit(bounds.get("model_calls", bounds.get("seconds")))


def has_default_turns(team: BaseGroupChat) -> bool:
    is_default = getattr(team, "_max_turns", None) == _MAGENTIC_ONE_TURNS and team not in _chose_max_turns
    return is_default and isinstance(team, MagenticOneGroupChat)


def note_max_turns(original: Callable[..., None], team: BaseGroupChat, /, *args: Any, **kwargs: Any) -> None:
    original(team, *args, **kwargs)
    if "max_turns" in kwargs:
        _chose_max_turns.add(team)
