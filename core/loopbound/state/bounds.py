"""What a budget means for one run: which bounds apply, how strictly, and what each does when it fires."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from loopbound.stores.ledger import Mode
from loopbound.values.amounts import Amounts, to_units, to_usd
from loopbound.values.budget_fields import ACTIONS, Action, BudgetFields
from loopbound.values.price import Price
from loopbound.values.tools import ToolRule

_BACKSTOPS = frozenset({"tokens", "usd"})
_NUMERIC = (*Amounts._fields, "seconds", "context_tokens", "checkpoint_every")
_NO_RULE = ToolRule.model_construct()

Figure = int | float | Decimal


def in_units(field: str, figure: Figure) -> int:
    """A user's figure as an integer: money in its units, time in milliseconds."""
    if field == "usd":
        return to_units(Decimal(figure))
    return round(figure * 1000) if field == "seconds" else int(figure)


def as_figure(field: str, units: int) -> Figure:
    if field == "usd":
        return to_usd(units)
    return units / 1000 if field == "seconds" else units


class Bounds:
    """A budget's bounds, plus what has been granted since."""

    is_transparent = False
    """A run directly inside this one keeps its defaults, as an outermost run does. A test session's is."""

    def __init__(self, budget: BudgetFields, above: "Bounds | None") -> None:
        self.budget, outermost = budget, above is None or above.is_transparent
        self._set = budget.model_fields_set
        on_limit = budget.on_limit
        self._actions: dict[str, Action] = on_limit if isinstance(on_limit, dict) else {"*": on_limit}
        self.actions = frozenset(self._actions.values())
        """Every action that its `on_limit` names."""
        self.denials: dict[str, str] = {}
        """Why a person said no to a tool call, by the name of the go-ahead that it asked for."""
        self.base: dict[str, int] = {
            field: in_units(field, figure)
            for field in _NUMERIC
            if (outermost or field in self._set) and (figure := getattr(budget, field)) is not None
        }
        self.repeats = budget.repeats if outermost or "repeats" in self._set else None
        self.reply_tokens = None if self.action("reply_tokens") == "warn" else budget.reply_tokens
        self.regrant({})

        # The rest takes in the runs above, so that a call need not look at each.
        self.prices: dict[str, Price | str] = budget.prices
        self.approver: Callable[..., Any] | None = budget.approver
        self.reply_ceiling: int | None = self.reply_tokens
        self.tells_model: bool = budget.tell_model
        if above:
            self.tells_model |= above.tells_model
            self.prices = above.prices | self.prices
            self.approver = self.approver or above.approver
            self.reply_ceiling = min(filter(None, (self.reply_ceiling, above.reply_ceiling)), default=None)

    def regrant(self, grants: dict[str, int]) -> None:
        self.grants = grants
        self.limit = {field: base + grants.get(field, 0) for field, base in self.base.items()}
        has_deadline = "seconds" in self.limit and self.action("seconds") != "warn"
        self.deadline = self.limit["seconds"] / 1000 if has_deadline else math.inf

    def use_grant(self, key: str) -> bool:
        """Use up one go-ahead, if there is one."""
        has_one = self.grants.get(key, 0) > 0
        if has_one:
            self.grants[key] -= 1
        return has_one

    def mode(self, field: str) -> Mode:
        if self.action(field) == "warn":
            return "warn"
        return "backstop" if field in _BACKSTOPS and self.is_default(field) else "enforce"

    def is_default(self, bound: str) -> bool:
        return bound not in self._set and (bound in self.base or bound == "repeats")

    def is_chosen(self, bound: str) -> bool:
        """Whether the action was given for this very bound, not for all."""
        return bound in self._actions

    def action(self, bound: str) -> Action:
        if bound in self._actions:
            return self._actions[bound]
        general = self._actions.get("*", "stop")
        # Asking is the point of these two. Shadow mode must not run a tool that nobody approved.
        if bound == "approval" or (bound == "checkpoint_every" and general != "warn"):
            return "escalate"
        return general if general in ACTIONS.get(bound, ("fail",)) else "stop"

    def tool_rule(self, name: str) -> ToolRule:
        rules = self.budget.tools
        named, default = rules.get(name), rules.get("*")
        if named and default:
            return default.model_copy(update={key: getattr(named, key) for key in named.model_fields_set})
        return named or default or _NO_RULE
