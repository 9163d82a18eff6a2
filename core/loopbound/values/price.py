"""A price that a user gives for a model, or for a kind of request."""

from typing import Self

from pydantic import model_validator

from loopbound.values.base import Dollars, Settings


class Price(Settings):
    """What a model or a kind of request costs, in USD: `input` and `output`, or a price for each thing."""

    input: Dollars | None = None
    """For a million input tokens."""
    output: Dollars | None = None
    """For a million output tokens."""
    cache_read: Dollars | None = None
    """For a million tokens read from the provider's cache. Without it they cost `input`."""
    cache_write: Dollars | None = None
    """For a million tokens written to the provider's cache. Without it they cost `input`."""
    request: Dollars | None = None
    """For each request, on top of any tokens."""
    image: Dollars | None = None
    """For each image that is made, or each page that is read."""
    second: Dollars | None = None
    """For each second of video that is made, or of audio that is transcribed."""
    character: Dollars | None = None
    """For each character that is spoken."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        given = {name for name, usd in self if usd is not None}
        by_tokens = given & {"input", "output", "cache_read", "cache_write"}
        if not given or (by_tokens and not {"input", "output"} <= given):
            raise ValueError("a Price needs both input and output, or request, image, second or character")
        return self
