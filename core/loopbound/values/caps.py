"""Accounts that many runs share."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from loopbound.values.amounts import Limits, to_units
from loopbound.values.base import Count, Dollars, Positive, Seconds, Settings
from loopbound.values.periods import LocalPeriod, Schedule, time_zone
from loopbound.values.periods import Period as Period
from loopbound.values.text import in_own_words

MAX_KEY = 500


def check_key(field: str, text: object) -> str:
    """Refuse a tenant, cap key, run id or name that a store could not keep exactly."""
    if not isinstance(text, str):
        raise in_own_words(TypeError(f"{field} must be a string, not {type(text).__name__}."))
    if not 0 < len(text) <= MAX_KEY:
        raise in_own_words(ValueError(f"{field} must have 1 to {MAX_KEY} characters, not {len(text)}."))
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise in_own_words(ValueError(f"{field} must not contain NUL or a lone surrogate."))
    return text


Key = Annotated[str, Field(strict=True), AfterValidator(lambda key: check_key("key", key))]


class Cap(Settings):
    """A limit that all runs naming the same `key` share. Give it to a run in `caps=`.

    Args:
        key: The name that runs share it by, such as a team's or a batch's.
        usd: The most dollars in a period.
        tokens: The most input and output together in a period.
        model_calls: The most requests to a model in a period, retries included.
        period: How often it renews, or None for never. A week starts on Monday.
        timezone: Where the period's midnight is, such as "Europe/Paris".
        first_day: The day on which a month starts. A month that is too short for it uses its last day.
    """

    key: Key
    usd: Dollars | None = None
    tokens: Count | None = None
    model_calls: Count | None = None
    period: Period | None = "month"
    timezone: Annotated[str, Field(strict=True, max_length=100)] = "UTC"
    first_day: Annotated[int, Field(strict=True, ge=1, le=31)] = 1

    def __init__(
        self,
        key: str,
        *,
        usd: Decimal | float | str | None = None,
        tokens: int | None = None,
        model_calls: int | None = None,
        period: Period | None = "month",
        timezone: str = "UTC",
        first_day: int = 1,
    ) -> None:
        limits = {"usd": usd, "tokens": tokens, "model_calls": model_calls}
        super().__init__(
            **{"key": key, "period": period, "timezone": timezone, "first_day": first_day} | limits
        )

    @model_validator(mode="after")
    def _check_calendar(self) -> Self:
        time_zone(self.timezone)
        if self.first_day != 1 and self.period != "month":
            raise ValueError('first_day needs period="month"')
        if self.timezone != "UTC" and self.period is None:
            raise ValueError("timezone needs a period")
        return self

    @property
    def schedule(self) -> Schedule:
        """The period, time zone and first day as one hashable value."""
        if self.period is None or (self.timezone == "UTC" and self.first_day == 1):
            return self.period
        return LocalPeriod(self.period, self.timezone, self.first_day)


class Rate(Settings):
    """The most that all runs naming the same `key` may use in any `seconds`. Calls wait their turn.

    Args:
        key: The name that runs share it by, such as the provider account's. It covers all calls of those
            runs.
        model_calls: Requests to a model, retries included.
        tokens: Input and output together. A call in flight counts as its worst case.
        usd: Dollars, counted in the same way, with the prices of tools.
        seconds: The length of the span.
    """

    key: Key
    model_calls: Positive | None = None
    tokens: Positive | None = None
    usd: Annotated[Dollars, Field(gt=0)] | None = None
    seconds: Annotated[Seconds, Field(ge=0.01)] = 60

    def __init__(
        self,
        key: str,
        *,
        model_calls: int | None = None,
        tokens: int | None = None,
        usd: Decimal | float | str | None = None,
        seconds: float = 60,
    ) -> None:
        limits = {"model_calls": model_calls, "tokens": tokens, "usd": usd}
        super().__init__(**{"key": key, "seconds": seconds} | limits)

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if (self.model_calls, self.tokens, self.usd) == (None,) * 3:
            raise ValueError("a rate needs model_calls, tokens or usd")
        return self


def limits_of(shared: Cap | Rate) -> Limits:
    usd = None if shared.usd is None else to_units(shared.usd)
    return Limits(model_calls=shared.model_calls, tokens=shared.tokens, usd=usd)
