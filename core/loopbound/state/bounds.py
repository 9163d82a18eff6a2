"""What a budget means for one run: which bounds apply, how strictly, and what each does when it fires."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from loopbound.values.amounts import Amounts, Limits, to_units, to_usd
from loopbound.values.budget_fields import ACTIONS, Action, BudgetFields
from loopbound.values.price import Price
from loopbound.values.tools import ToolRule

_BACKSTOPS = frozenset({"tokens", "usd"})
_NUMERIC = (*Amounts._fields, "seconds", "context_tokens", "checkpoint_every")
_SPEND = ("model_calls", "tokens", "input_tokens", "output_tokens", "usd", "tenant_usd", "caps")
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

    def __init__(self, budget: BudgetFields, above: "Bounds | None") -> None:
        self.budget, outermost = budget, above is None
        self._set = budget.model_fields_set
        on_limit = budget.on_limit
        self._actions: dict[str, Action] = on_limit if isinstance(on_limit, dict) else {"*": on_limit}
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
        self.token_counter: Callable[..., Any] | None = budget.token_counter
        self.reply_ceiling: int | None = self.reply_tokens
        self.limits_context: bool = "context_tokens" in self.base
        self.actions_for_spend: set[Action] = set(map(self.action, _SPEND)) if on_limit != "stop" else set()
        self.may_wrap_up: bool = "wrap_up" in self._actions.values()
        self.tells_model: bool = budget.tell_model
        self.edits_requests: bool = bool(
            budget.tell_model
            or budget.cheaper_models
            or budget.checkpoint_every
            or (self.repeats and self.repeats.notice)
            or not {"wrap_up", "escalate"}.isdisjoint(self._actions.values())
        )
        """A request may get an added turn or another model."""
        if above:
            self.tells_model |= above.tells_model
            self.edits_requests |= above.edits_requests
            self.prices = above.prices | self.prices
            self.approver = self.approver or above.approver
            self.token_counter = self.token_counter or above.token_counter
            self.reply_ceiling = min(filter(None, (self.reply_ceiling, above.reply_ceiling)), default=None)
            self.limits_context |= above.limits_context
            self.actions_for_spend |= above.actions_for_spend
            self.may_wrap_up |= above.may_wrap_up

    def regrant(self, grants: dict[str, int]) -> None:
        self.grants = grants
        self.limit = {field: base + grants.get(field, 0) for field, base in self.base.items()}
        self.checked = [field for field in Amounts._fields if field in self.base and self._is_soft(field)]
        """Bounds that are looked at before each call but hold nothing: backstops and shadows."""
        self.held = Limits._make(
            None if field in self.checked else self.limit.get(field) for field in Limits._fields
        )
        """Bounds that the ledger enforces."""
        has_deadline = "seconds" in self.limit and self.action("seconds") != "warn"
        self.deadline = self.limit["seconds"] / 1000 if has_deadline else math.inf

    def use_grant(self, key: str) -> bool:
        """Use up one go-ahead, if there is one."""
        has_one = self.grants.get(key, 0) > 0
        if has_one:
            self.grants[key] -= 1
        return has_one

    def _is_soft(self, field: str) -> bool:
        return self.action(field) == "warn" or (field in _BACKSTOPS and self.is_default(field))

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
        return general if general in ACTIONS[bound] else "stop"

    def tool_rule(self, name: str) -> ToolRule:
        rules = self.budget.tools
        named, default = rules.get(name), rules.get("*")
        if named and default:
            return default.model_copy(update={key: getattr(named, key) for key in named.model_fields_set})
        return named or default or _NO_RULE
