"""Errors that a tool returns instead of raising."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

_MAX_JSON = 10_000
_OPENS_WITH_ERROR = re.compile(r"\s*\w{0,40}error(:| \w+ing\b)", re.IGNORECASE)


def is_error(result: object) -> bool:
    """Whether `result`, or the short JSON object that it spells, has a true `error` or `is_error`."""
    if isinstance(result, str) and result.startswith("{") and len(result) <= _MAX_JSON:
        with suppress(ValueError, RecursionError):
            result = json.loads(result)
    if isinstance(result, Mapping):
        return any(_is_set(result.get(key)) for key in ("error", "is_error", "isError"))
    return any(getattr(result, key, None) is True for key in ("is_error", "isError"))


def reads_as_error(text: str) -> bool:
    """Whether a result opens like "Error:", "KeyError:" or "Error calling". Most APIs have no flag for it."""
    return bool(_OPENS_WITH_ERROR.match(text))


def is_missing_tool(name: str, answer: str, offered: object) -> bool:
    """Whether a call was turned down for its name: no such tool is `offered`, and the answer is about that.

    The list alone is not enough, since a provider's built-in tools are called by names that it does not show.
    """
    is_about_it = len(answer) <= _MAX_JSON and (name in answer or "tool" in answer.lower())
    return is_about_it and bool(offered) and repr(name) not in repr(offered)


def _is_set(flag: object) -> bool:
    # A number under "error" is more often a measurement than a failure.
    return bool(flag) if isinstance(flag, bool | str | Mapping | list | BaseException) else False


def marked(result: object) -> object:
    """`result` in a form that a model cannot take for a success."""
    if isinstance(result, str):
        return json.dumps({"is_error": True, "content": result}, ensure_ascii=False)
    return (
        {**result, "is_error": True} if isinstance(result, Mapping) else {"is_error": True, "content": result}
    )
