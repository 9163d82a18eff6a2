"""The most tokens that a model is billed for one image."""

import re
from base64 import b64decode
from functools import lru_cache
from io import BytesIO
from math import ceil
from typing import NamedTuple

_HEADER = 100_000
"""Characters of base64 that are searched for the size. A JPEG states it after up to 64 kB of other facts."""
SCALES_ANY_IMAGE = re.compile(r"gpt-\d|\bo\d\b|claude")
"""Models for which what a request names as an image can be nothing else, and never costs over `most`."""


class Vision(NamedTuple):
    """An image costs `base`, and `each` for each square of `side` pixels, up to `most`."""

    most: int
    base: int
    each: float = 0
    side: int = 1


_UNKNOWN = Vision(36_000, 8_000, 1, 16)  # some models enlarge a small image

# The first match wins.
_FAMILIES = (
    (r"gpt-4o-mini", Vision(48_200, 2_833, 5_667, 512)),
    (r"(gpt-4\.1|gpt-5|o4)-(mini|nano)", Vision(4_000, 10, 2.5, 32)),
    (r"gpt-[34]|\bo\d\b|gpt-5(?![.\d])", Vision(1_500, 85, 170, 512)),
    (r"gpt-5\.1(?!-codex)", Vision(1_500, 85, 170, 512)),
    (r"gpt-\d", Vision(36_000, 255, 2.5, 32)),
    (r"claude", Vision(5_000, 10, 1.1, 28)),
    (r"gemini", Vision(5_000, 5_000)),  # it goes by the request's resolution and the image's shape
)


@lru_cache(256)
def vision(model: str) -> Vision:
    return next((found for family, found in _FAMILIES if re.search(family, model.lower())), _UNKNOWN)


def image_tokens(model: str, data: str) -> int:
    """`data` is base64, alone or in a data URL. An image whose size cannot be read counts as the largest."""
    import imagesize

    most, base, each, side = vision(model)
    start = data.find(",", 0, 100) + 1
    try:
        width, height = imagesize.get(BytesIO(b64decode(data[start : start + _HEADER], b"-_")))
    except ValueError:
        return most
    if min(width, height) <= 0:
        return most
    return min(most, base + ceil(each * -(-width // side) * -(-height // side)))
