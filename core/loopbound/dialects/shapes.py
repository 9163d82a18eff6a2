"""Read parsed JSON whose shape nobody has promised."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from loopbound.values.prompt import Tokens

Json = dict[str, Any]

MOST_TOKENS = 10**12
_MOST_USD = 10**6
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def parse(content: bytes, *, exact: bool = False) -> Any:
    """The JSON value, or None if there is none.

    Half of a surrogate pair, as in a cut emoji, becomes U+FFFD so that the text can be encoded.
    With `exact` it is kept, for a value that `dump` will write again.
    """
    try:
        return from_json(content, cache_strings="keys")
    except ValueError as error:
        if "hex escape" not in str(error):
            return None
    try:
        mended = from_json(_ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], content))
        return json.loads(content) if exact else mended
    except ValueError:
        return None


def dump(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeEncodeError):  # half of a surrogate pair
        return json.dumps(value, separators=(",", ":")).encode()


def obj(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return list(filter(dict.__instancecheck__, value)) if isinstance(value, list) else []


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def count(value: object) -> int | None:
    if type(value) is int:
        return value if 0 <= value <= MOST_TOKENS else None
    return count(int(value)) if type(value) is float and value.is_integer() else None


def text_of(content: object) -> str:
    """The text of a string, or of a list of content blocks."""
    if isinstance(content, str):
        return content
    return "".join([string(block.get("text")) for block in objects(content)])


def money(value: object) -> Decimal | None:
    """A stated cost. Zero is none: proxies say it for streams and for models that they cannot price."""
    if value is None:
        return None
    try:
        usd = Decimal(str(value))
        return usd if 0 < usd < _MOST_USD else None
    except InvalidOperation:
        return None


def tokens(
    input: object, output: object, read: object = None, write: object = None, **extra: object
) -> Tokens | None:
    """Usage, if the figures are whole numbers. No request has an input of zero: that is a placeholder."""
    taken, given = count(input), count(output)
    cached, written = count(read) if read else 0, count(write) if write else 0
    if taken is None or given is None or cached is None or written is None:
        return None
    if cached > taken or written > taken:  # this server counts the cache beside the input, not in it
        taken += cached + written
    elif cached + written > taken:  # the same tokens were written and then read
        cached = taken - written
    units = []
    for name, value in extra.items():
        if value and (n := count(value)):
            units.append((name, n))
    return Tokens(taken, given, cached, written, tuple(units)) if taken else None


def total(*parts: object) -> int | None:
    """The sum of counts that an API leaves out when they are zero; None if one is junk."""
    result = 0
    for part in parts:
        if part is not None:
            if (n := count(part)) is None:
                return None
            result += n
    return result


def is_record(data: Json) -> bool:
    """Whether a body has a call's answer too, and so is on its way to a log or an evaluation, not a model."""
    usage = data.get("usage")
    has_usage = bool(usage) and "include" not in obj(usage)  # that is how OpenRouter is asked for it
    return has_usage or any(map(data.get, ("response", "output", "completion", "choices", "answer", "cost")))
