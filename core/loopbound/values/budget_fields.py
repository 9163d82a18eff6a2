"""The fields of a budget, and their validation."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from loopbound.values.base import Count, Dollars, Fraction, Positive, Seconds, Sparse
from loopbound.values.caps import Period, Rate, check_key
from loopbound.values.events import Event
from loopbound.values.outcome import ApprovalRequest
from loopbound.values.price import Price
from loopbound.values.repeats import Repeats
from loopbound.values.tools import ToolRule

Action = Literal["stop", "wrap_up", "escalate", "fail", "warn", "refuse"]

_ALL = frozenset(get_args(Action))
_ANY = _ALL - {"refuse"}
_ENDS = frozenset({"stop", "fail"})
_ASKS = _ENDS | {"escalate", "warn"}
ACTIONS: dict[str, frozenset[str]] = {
    **dict.fromkeys(("model_calls", "tokens", "input_tokens", "output_tokens", "usd"), _ANY),
    **dict.fromkeys(("tenant_usd", "caps", "repeats", "seconds"), _ANY),
    **dict.fromkeys(("tool_calls", "tools", "breaker"), _ALL),
    **dict.fromkeys(("context_tokens", "checkpoint_every", "approval"), _ASKS),
    **dict.fromkeys(("reply_tokens", "verifier", "unpriced", "store", "rate"), _ENDS | {"warn"}),
    **dict.fromkeys(("framework_limit", "killed", "fault"), _ENDS),
}
"""The actions that each bound can take."""
_TOTALS = frozenset({"model_calls", "tokens", "input_tokens", "output_tokens", "seconds", "usd"})
_ROOMY = {"model_calls": 1000, "tokens": None, "seconds": 3600}


class BudgetFields(Sparse):
    model_calls: Count | None = 25
    tokens: Count | None = 500_000
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    seconds: Seconds | None = 300
    usd: Dollars | None = Decimal(5)
    tenant_usd: Dollars | None = None
    tenant_period: Period | None = "month"
    reserve_usd: Dollars | None = None
    """Set aside in each shared cap as a run opens. A run that cannot have it stops before its first call."""
    rates: tuple[Rate, ...] = ()
    """Rates for every run, as if each had them in `caps=`."""
    tool_calls: Count | None = None
    tools: dict[str, ToolRule] = {}
    repeats: Repeats | None = Field(default_factory=Repeats)
    checkpoint_every: Positive | None = None
    context_tokens: Count | None = None
    on_limit: Action | dict[str, Action] = "stop"
    tell_model: bool = False
    cheaper_models: dict[str, str] = {}
    approver: Callable[[ApprovalRequest], Any] | None = None
    verifier: Callable[[Any], Any] | None = None
    verify_at: frozenset[Literal["checkpoint", "tool"]] = frozenset()
    on_event: Callable[[Event], Any] | None = None
    alert_at: Annotated[tuple[Fraction, ...], AfterValidator(lambda each: tuple(sorted(set(each))))] = (0.8,)
    prices: dict[str, Price | str] = {}
    holds: Literal["fitted", "worst", "none"] = "fitted"
    reply_tokens: Positive | None = None
    token_counter: Callable[[dict[str, Any]], Any] | None = None
    store: str | None = Field(default=None, repr=False)
    record_arguments: bool = False
    name: str = ""

    def model_post_init(self, context: Any, /) -> None:
        """Whoever sets a limit has said what the task may take, so the other defaults move out of its way."""
        if any(getattr(self, name) is not None for name in self.model_fields_set & _TOTALS):
            vars(self).update(
                {name: value for name, value in _ROOMY.items() if name not in self.model_fields_set}
            )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        self.model_post_init(None)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's own, it checks `update`: a misspelt limit must not pass for a set one."""
        copy = super().model_copy(deep=deep)
        fields = {name: getattr(copy, name) for name in self.model_fields_set}
        return self.model_validate({**fields, **update}) if update else copy

    @field_validator("on_limit")
    @classmethod
    def _check_actions(cls, on_limit: Action | dict[str, Action]) -> Action | dict[str, Action]:
        for bound, action in on_limit.items() if isinstance(on_limit, dict) else ():
            if bound != "*" and bound not in ACTIONS:
                raise ValueError(f"{bound!r} is not a bound; use '*' or one of {', '.join(ACTIONS)}")
            if action not in ACTIONS.get(bound, _ALL):
                raise ValueError(f"{bound} cannot {action}; use one of {', '.join(sorted(ACTIONS[bound]))}")
        return on_limit

    @field_validator("cheaper_models")
    @classmethod
    def _check_models(cls, models: dict[str, str]) -> dict[str, str]:
        for dear, cheap in models.items():
            if not (dear and cheap) or dear == cheap or ".." in cheap:  # some APIs put the name in a URL
                raise ValueError(f"expected a model's name and another's, not {dear!r} and {cheap!r}")
        return models

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        return name and check_key("name", name)

    @field_validator("store")
    @classmethod
    def _check_store(cls, url: str | None) -> str | None:
        if url not in (None, "memory") and not str(url).startswith(("sqlite:", "postgresql:", "postgres:")):
            raise ValueError("expected 'memory', 'sqlite:///path' or 'postgresql://...'")
        return url

    @model_validator(mode="after")
    def _check_verifier(self) -> Self:
        if self.verify_at and not self.verifier:
            raise ValueError("verify_at needs a verifier")
        if "checkpoint" in self.verify_at and not self.checkpoint_every:
            raise ValueError("verify_at='checkpoint' needs checkpoint_every")
        return self
