"""Accounts that many runs share."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from loopbound.values.base import Count, Dollars, Settings

Period = Literal["hour", "day", "month"]
MAX_KEY = 500


def check_key(field: str, text: object) -> str:
    """Refuse a tenant, cap key, run id or name that a store could not keep exactly."""
    if not isinstance(text, str):
        raise TypeError(f"{field} must be a string, not {type(text).__name__}.")
    if not 0 < len(text) <= MAX_KEY:
        raise ValueError(f"{field} must have 1 to {MAX_KEY} characters, not {len(text)}.")
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError(f"{field} must not contain NUL or a lone surrogate.")
    return text


class Cap(Settings):
    """A limit that all runs naming the same `key` share, over a UTC period or, with None, for ever."""

    key: Annotated[str, Field(strict=True), AfterValidator(lambda key: check_key("key", key))]
    usd: Dollars | None = None
    tokens: Count | None = None
    model_calls: Count | None = None
    period: Period | None = "month"

    def __init__(
        self,
        key: str,
        *,
        usd: Decimal | float | str | None = None,
        tokens: int | None = None,
        model_calls: int | None = None,
        period: Period | None = "month",
    ) -> None:
        fields = {"key": key, "usd": usd, "tokens": tokens, "model_calls": model_calls, "period": period}
        super().__init__(**fields)
