"""Spellings of a model's name."""

import re

_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


def undated(model: str) -> str:
    """The name that a dated snapshot belongs to."""
    return _DATE.sub("", model)
