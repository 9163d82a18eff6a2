"""Settings for loop detection."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import Field, model_validator

from loopbound.values.base import Positive, Settings


class Repeats(Settings):
    """When a run counts as a loop: it repeats itself, and nothing new happens in between."""

    limit: Positive = 3
    """How often a step may be taken with nothing new. `limit=2` stops at the third identical call."""
    notice: bool = False
    """Tell the model once that it is repeating itself, and stop only if it carries on."""
    state: Callable[[], object] | None = None
    """Returns what the run works on, such as a hash of the working tree. A new value is progress."""
    volatile: tuple[str, ...] = ()
    """Names of fields to leave out of arguments and results, at any depth."""
    similarity: Annotated[float, Field(gt=0, le=1)] | None = None
    """Two calls of a tool count as the same when their arguments have this share of words in common."""
    ignore_results: bool = False
    """Use the plain rule: `limit` identical calls in `window` steps are allowed, whatever they return."""
    window: Annotated[Positive, Field(le=1000)] = 64
    """How many steps are remembered."""

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.ignore_results and self.window <= self.limit:
            raise ValueError("with ignore_results, window must be larger than limit, or no loop fits in it")
        return self
