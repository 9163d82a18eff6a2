"""Paid requests that are no ordinary model call: media, batches, hosted sessions and whatever else is sold.

Such a request is an *order*. One that goes on after its reply is a *job*, whose cost is read later.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple

from loopbound.values.prompt import Tokens

Unit = Literal["request", "image", "second", "character"]
"""A field of `Price`."""


class Item(NamedTuple):
    """Something that is billed. It may be given both in units and in tokens: its model's price decides."""

    model: str
    """The model, or the name of a kind of request that has no model to go by."""
    unit: Unit | None = "request"
    number: float = 1
    tokens: Tokens | None = None
    variant: str = ""
    """A resolution, which may have a price of its own."""
    in_batch: bool = False
    times: int = 1
    """How many requests of a batch it stands for."""
    dearer: Sequence[str] | None = None
    """Given if `tokens` is a true upper bound: the flags of `Prompt` that can make those tokens dearer."""


class Ceiling(NamedTuple):
    """What a request says about the most that a hosted session may spend."""

    session: str = ""
    """The session's id, unless the request creates it."""
    cents: int | None = None
    """The caller's own ceiling."""
    write: Callable[[int], bytes] | None = None
    """Gives the body with another ceiling. None if the session keeps the one that it has."""


class Order(NamedTuple):
    items: Sequence[Item]
    """The most that it can be billed for, or a fair guess if it is `unbounded`."""
    unbounded: str | None = None
    """Why it has no true upper bound, as a clause."""
    is_job: bool = False
    pieces: int = 1
    """How many videos it asks for. Only those that are delivered are billed."""
    upload: str = ""
    """The id of an uploaded file that holds a batch's requests."""
    ceiling: Ceiling | None = None
    needs_price: bool = True
    """False where it is not refused for want of a price, since its server may be the user's own."""
    is_elastic: bool = False
    """Its items are far more than it is likely to use, so it may go with as much of them as fits."""
    is_trial: bool = False
    """It may be no paid request at all. Its reply will tell."""
    has_dialect: bool = False
    """Later requests like it will be ordinary model calls, if it turns out to be one."""

    @property
    def is_model_call(self) -> bool:
        """It is billed by tokens and answered at once, so an adapter may have counted it."""
        return self.items[0].unit is None and not self.is_job


class Spent(NamedTuple):
    """All that a hosted session has used since it began."""

    cents: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True)
class News:
    """What a reply says about an order. Whatever it leaves out stays as it was ordered."""

    job: str = ""
    state: Literal["working", "resting", "ended"] = "working"
    """A session that rests spends nothing until it is sent more."""
    items: list[Item] = field(default_factory=list)
    """What was billed."""
    is_guess: bool = False
    """`items` goes by the sizes of the request and the reply, for want of usage."""
    usd: Decimal | None = None
    """The cost, where the provider states it."""
    delivered: int | None = None
    """How many of the order's pieces were made."""
    results_in: str = ""
    """The id of a file that holds a batch's results."""
    spent: Spent | None = None
    is_free: bool = False
    """A trial has shown that the request was an application's own."""
