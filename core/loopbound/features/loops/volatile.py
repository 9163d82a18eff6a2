"""Leave out of a result what changes by itself: durations, timestamps, fresh ids and a retry's number."""

import re
from datetime import datetime, timedelta
from uuid import UUID

from loopbound.dialects.inputs import IMAGE_BLOCKS
from loopbound.values.fingerprints import parsed

_DEEPEST = 6
_EDGE = 5000
_MOST_ITEMS = 3
"""A longer list is data, such as a page of records that may differ only in their ids."""
_NAME = (
    r"(?:duration|elapsed|took|latency|timestamp|(?:request|trace|span|correlation)[-_ ]?id|attempt|retry)"
    r"(?:_?(?:ms|s|secs?|seconds|time))?"
)
_FIELD = re.compile(rf"(?:\w{{1,30}}[-_])?{_NAME}", re.IGNORECASE)
# Each match becomes its first group and a zero, so that JSON inside a text stays JSON.
_IN_TEXT = re.compile(
    rf"""(?<![a-z\d])(?:
        ((?-x:{_NAME})(?:\\?["']?[:=]\ ?\\?["']?|\ \#?)) (?=[\w.:+-]{{0,64}}\d)[\w.:+-]++
      | [\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}
      | (?:req|call|toolu)_[a-z\d]{{12,}}
      | (?:\d{{4}}-\d\d-\d\d[T\ ])? \d\d?:\d\d:\d\d(?:[.,]\d++)?
      | (?:\d++m\ ?)? \d++(?:\.\d++)?\ ?(?:[mnuµ]?s|secs?|(?:milli)?seconds?)\b
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_LINE_WITH_DIGIT = re.compile(r"^[^0-9\n]*+[0-9].*", re.MULTILINE)
"""Only these are searched, which is several times quicker for prose and code."""
_WORD = re.compile(r"[^\W\d_]{2}")


def steady(result: object) -> object:
    """The result with those values blanked. One that is nothing else, as a clock's is, stays whole."""
    value = parsed(result)
    if isinstance(value, str):
        rest = steady_text(value)
        return rest if _WORD.search(rest) else value
    return _steady(value, _DEEPEST) if isinstance(value, dict | list) else value


def steady_text(text: str) -> str:
    """Of a long text, only the first and last lines are searched. That is where tools print such values."""
    if len(text) > 4 * _EDGE:
        start, end = text.rfind("\n", 0, _EDGE) + 1, text.find("\n", -_EDGE) % len(text)
        return steady_text(text[:start]) + text[start:end] + steady_text(text[end:])
    return _LINE_WITH_DIGIT.sub(lambda line: _IN_TEXT.sub(_zeroed, line[0]), text)


def _zeroed(found: re.Match[str]) -> str:
    return f"{found[1] or ''}0"


def _steady(value: object, depth: int) -> object:
    if isinstance(value, str):
        return steady_text(value)
    if isinstance(value, datetime | timedelta | UUID):
        return 0
    # The ids in a picture's address are all that tells it from the last one.
    if depth and type(value) is dict and value.get("type") not in IMAGE_BLOCKS:
        return {
            name: 0 if isinstance(name, str) and _FIELD.fullmatch(name) else _steady(item, depth - 1)
            for name, item in value.items()
        }
    if depth and type(value) is list and len(value) <= _MOST_ITEMS:
        return [_steady(item, depth - 1) for item in value]
    return value
