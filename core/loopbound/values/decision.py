"""A person's answer to a run that asks whether it may go on."""

from decimal import Decimal
from typing import Literal, Self

from loopbound.values.base import Count, Dollars, Seconds, Settings
from loopbound.values.text import in_own_words


class Grant(Settings):
    """What a decision adds to each bound."""

    model_calls: Count = 0
    """More requests to a model."""
    tool_calls: Count = 0
    """More calls of tools."""
    input_tokens: Count = 0
    """More input."""
    output_tokens: Count = 0
    """More output."""
    tokens: Count = 0
    """More input and output together."""
    context_tokens: Count = 0
    """More input for one request."""
    usd: Dollars = Decimal(0)
    """More dollars."""
    seconds: Seconds = 0
    """More time."""


class Decision(Settings):
    """A person's answer to a run that asks whether it may go on. Use `grant`, `redirect` or `abandon`."""

    kind: Literal["grant", "redirect", "abandon"]
    """Which of the three answers it is."""
    more: Grant | None = None
    """What it adds to each bound."""
    text: str = ""
    """What a redirect tells the model, or why the run is abandoned."""

    @classmethod
    def grant(cls, **more: Decimal | float | str) -> Self:
        """Go on, adding `more` to the bounds. With no amounts, the bound that fired is granted once again.

        Args:
            **more: Amounts of `usd`, `model_calls`, `seconds`, `tokens`, `input_tokens`, `output_tokens`,
                `context_tokens` or `tool_calls`. On a shared cap, they are for this run alone.
        """
        return cls(kind="grant", more=Grant.model_validate(more) if more else None)

    @classmethod
    def redirect(cls, text: str, **more: Decimal | float | str) -> Self:
        """Go on, telling the model `text`. A bound that is used up also needs `more`.

        Args:
            text: A user turn for the next request, or the result of the tool that was asked about.
            **more: As for `grant`.
        """
        return cls(kind="redirect", text=text, more=Grant.model_validate(more) if more else None)

    @classmethod
    def abandon(cls, reason: str = "") -> Self:
        """End the run as incomplete.

        Args:
            reason: Why, for the stop's message.
        """
        return cls(kind="abandon", text=reason)


def as_decision(answer: object) -> Decision:
    if isinstance(answer, Decision):
        return answer
    if isinstance(answer, bool):
        return Decision.grant() if answer else Decision.abandon()
    raise in_own_words(TypeError(f"A decision is True, False or a Decision, not {type(answer).__name__}."))
