"""AutoGen's own limits: what they become as a budget, and how to tell that one fired."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakSet

from autogen_agentchat.base import AndTerminationCondition, OrTerminationCondition, TerminationCondition
from autogen_agentchat.conditions import MaxMessageTermination, TimeoutTermination, TokenUsageTermination
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat

from loopbound import Budget
from loopbound.adapter import Adapter, require

_BOUNDS: dict[type, dict[str, str]] = {
    MaxMessageTermination: {"model_calls": "_max_messages"},
    TimeoutTermination: {"seconds": "_timeout_seconds"},
    TokenUsageTermination: {
        "tokens": "_max_total_token",
        "input_tokens": "_max_prompt_token",
        "output_tokens": "_max_completion_token",
    },
}
# A TaskResult keeps only the text of the message that ended it.
_REASON = (
    r"Maximum number of messages (\d+) reached, current message count: \d+"
    r"|Maximum number of turns (\d+) reached\."
    r"|Timeout of ([\d.]+) seconds reached"
    r"|Token usage limit reached, total token count: \d+, prompt token count: \d+, "
    r"completion token count: \d+\."
    r"|Max rounds reached\."
)
_ONLY_LIMITS = re.compile(f"(?:(?:{_REASON})(?:, )?)+")
_MAGENTIC_ONE_TURNS = 20
_chose_max_turns: WeakSet[BaseGroupChat] = WeakSet()


def budget_from(source: BaseGroupChat | TerminationCondition, **fields: Any) -> Budget:
    """The budget that a team's or a condition's own limits ask for. `fields` add to it or replace its own."""
    if isinstance(source, TerminationCondition):
        return Budget(**_limits(source) | fields)
    if not isinstance(source, BaseGroupChat):
        raise TypeError(f"budget_from takes a team or a termination condition, not {type(source).__name__}.")
    require(source, "_termination_condition", "_max_turns")
    turns = None if has_default_turns(source) else source._max_turns
    found = [_limits(source._termination_condition), {"model_calls": turns} if turns else {}]
    return Budget(**_lowest(found) | fields)


def _limits(condition: TerminationCondition | None) -> dict[str, Any]:
    for kind, names in _BOUNDS.items():
        if isinstance(condition, kind):
            require(condition, *names.values())
            values = {bound: getattr(condition, name) for bound, name in names.items()}
            return {bound: value for bound, value in values.items() if value is not None}
    if not isinstance(condition, OrTerminationCondition | AndTerminationCondition):
        return {}
    found = [_limits(part) for part in _parts(condition) if not isinstance(part, Adapter)]
    if isinstance(condition, OrTerminationCondition):
        return _lowest(found)
    # Under &, a limit ends nothing until all the other parts agree.
    shared = [bound for bound in _lowest(found) if all(bound in each for each in found)]
    return {bound: max(each[bound] for each in found) for bound in shared}


def _lowest(found: list[dict[str, Any]]) -> dict[str, Any]:
    return {bound: min(each[bound] for each in found if bound in each) for part in found for bound in part}


def _parts(condition: TerminationCondition) -> Iterator[TerminationCondition]:
    for value in vars(condition).values():
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, TerminationCondition):
                yield each


def adapters_in(condition: TerminationCondition | None) -> list[Adapter]:
    """Each BudgetTermination that `condition` is made of, once."""
    found: dict[int, TerminationCondition] = {}
    pending = [condition] if condition else []
    while pending:
        if id(each := pending.pop()) not in found:
            found[id(each)] = each
            pending += _parts(each)
    return [each for each in found.values() if isinstance(each, Adapter)]


def fired(stop_reason: str | None) -> tuple[str, float | None] | None:
    """The detail and the limit, if nothing but AutoGen's limits ended a run."""
    if not (match := _ONLY_LIMITS.fullmatch(stop_reason or "")):
        return None
    limit = next((float(figure) for figure in match.groups() if figure), None)
    return f"Stopped by AutoGen's own limit: {match[0].rstrip('.')}.", limit


def has_default_turns(team: BaseGroupChat) -> bool:
    is_default = team._max_turns == _MAGENTIC_ONE_TURNS and team not in _chose_max_turns
    return is_default and isinstance(team, MagenticOneGroupChat)


def note_max_turns(original: Callable[..., None], team: BaseGroupChat, /, *args: Any, **kwargs: Any) -> None:
    original(team, *args, **kwargs)
    if "max_turns" in kwargs:
        _chose_max_turns.add(team)
