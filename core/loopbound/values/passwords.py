"""Keep a store's password out of a validation error, whose `errors()` and JSON quote the input."""

import re
from collections.abc import Callable
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

LIKE_A_SECRET = re.compile(r"://|@|password")
T = TypeVar("T")


def hiding_passwords(validate: Callable[[], T]) -> T:
    try:
        return validate()
    except ValidationError as error:
        safe = _without_passwords(error)
    raise safe  # out here, it does not have the first error as its context


def _without_passwords(error: ValidationError) -> ValidationError:
    details: list[InitErrorDetails] = []
    for each in error.errors():
        given = each["input"]
        is_safe = isinstance(given, int | float | None) or (
            isinstance(given, str) and "store" not in each["loc"] and not LIKE_A_SECRET.search(given)
        )
        kind = PydanticCustomError(each["type"], each["msg"], each.get("ctx"))
        details.append({"type": kind, "loc": each["loc"], "input": given if is_safe else "***"})
    return ValidationError.from_exception_data(error.title, details, hide_input=True)
