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
    # What most people need
    usd: Dollars | None = Decimal(5)
    """The most dollars that a run may spend, on models and on tools that have a price."""
    model_calls: Count | None = 25
    """The most requests to a model, retries included. The default becomes 1,000 once any total is set."""
    seconds: Seconds | None = 300
    """The deadline, from the run's start, less time spent waiting for a person.

    The default becomes an hour once any total is set.
    """
    on_limit: Action | dict[str, Action] = "stop"
    """What happens at a bound: one action for all, or `{bound: action}` with `"*"` for the rest.

    `stop` sends nothing more. `wrap_up` spends the last call on an answer. `escalate` asks a person. `fail`
    runs the undo steps and raises. `warn` only says what would have stopped the run. `refuse` lets the run go
    on without a tool. A bound that cannot take the general action stops.
    """

    # Tokens
    tokens: Count | None = 500_000
    """The most input and output together, as the provider reports them.

    The default is lifted once any total is set.
    """
    input_tokens: Count | None = None
    """The most input, over all calls."""
    output_tokens: Count | None = None
    """The most output, over all calls, with reasoning."""
    context_tokens: Count | None = None
    """The most input that one request may carry."""
    reply_tokens: Positive | None = None
    """A ceiling on each request's output cap."""

    # Tools and loops
    tool_calls: Count | None = None
    """The most calls of all tools together."""
    tools: dict[str, ToolRule] = {}
    """A rule for each tool, by its name, with `"*"` for all of them."""
    repeats: Repeats | None = Field(default_factory=Repeats)
    """When the run counts as a loop. None switches loop detection off."""

    # Limits that runs share
    tenant_usd: Dollars | None = None
    """The most dollars that all runs with the same `tenant=` may spend in a period."""
    tenant_period: Period | None = "month"
    """How often `tenant_usd` renews, in UTC. With None it never does."""
    reserve_usd: Dollars | None = None
    """Set aside in each shared cap as a run opens. A run that cannot have it stops before its first call."""
    rates: tuple[Rate, ...] = ()
    """Rates for every run, as if each had them in `caps=`."""

    # Finishing in time
    tell_model: bool = False
    """Tell the model what is left when the tightest bound is half, three quarters and nine tenths used."""
    cheaper_models: dict[str, str] = {}
    """`{model: cheaper model}`, both at one endpoint.

    Requests switch once 80% of `usd` or of a shared money cap is spent, or sooner if a call would not fit.
    """

    # Approvals and checks
    approver: Callable[[ApprovalRequest], Any] | None = None
    """Answers a run's question, sync or async, with True, False or a `Decision`.

    If it returns None, or there is no approver, the run pauses.
    """
    checkpoint_every: Positive | None = None
    """Ask whether to go on after each so many model calls."""
    verifier: Callable[[Any], Any] | None = None
    """Checks the result, sync or async. It returns True, or else False or a reason, which stops the run."""
    verify_at: frozenset[Literal["checkpoint", "tool"]] = frozenset()
    """Also show the verifier each tool's result, or `run.partial` at each checkpoint."""

    # Records and alerts
    name: str = ""
    """The kind of task, by which reports group runs."""
    store: str | None = Field(default=None, repr=False)
    """Where runs and shared caps are kept: `"memory"`, `"sqlite:///path"` or `"postgresql://..."`.

    By default it is the outer run's, or `$LOOPBOUND_STORE`. Without either it is memory, or
    `.loopbound/ledger.db` for a run with a shared cap.
    """
    record_arguments: bool = False
    """Keep tools' arguments in the store."""
    on_event: Callable[[Event], Any] | None = None
    """A listener, which gets each `Event` of the run."""
    alert_at: Annotated[tuple[Fraction, ...], AfterValidator(lambda each: tuple(sorted(set(each))))] = (0.8,)
    """The shares of a bound or a shared cap at which a `nearly_used` event is sent."""

    # Prices and holds
    prices: dict[str, Price | str] = {}
    """Your own prices, by model: a `Price`, or the name of a listed model that costs the same."""
    holds: Literal["fitted", "worst", "none"] = "fitted"
    """What a call reserves before it is sent.

    `fitted` leaves a request alone if its worst case fits half of what is free, and otherwise lowers its
    output cap. `worst` holds the model's maximum, or all that is left, and never charges an estimate. `none`
    never changes a request or makes one wait, so the bound is not hard.
    """
    token_counter: Callable[[dict[str, Any]], Any] | None = None
    """Takes a request's JSON body as a dict, and returns its exact input tokens."""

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
        """Unlike pydantic's own, it checks `update`: a misspelt limit must not pass for a set one.

        Args:
            update: The fields to change.
            deep: Copy the fields' values too.
        """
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
