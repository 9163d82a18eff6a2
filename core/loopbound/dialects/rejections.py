"""Tell whether a provider's error is about something that loopbound added to the request."""

import re
from typing import NamedTuple

from loopbound.dialects.base import ModelRequest

_STATUSES = frozenset({400, 402, 413, 416, 422, 429})
_LONGEST = 4_000
_LEAST_MAXIMUM = 1_000  # smaller figures in an error are status codes and the like
_USUAL_MAXIMUM = 16_384

_FIGURE = re.compile(r"(?<![\w.-])\d{1,9}(?![\w-])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_CAP = re.compile(r"max\w{0,4}[_ ]?(?:completion|output|new)?[_ ]?tokens|num_predict|output (?:tokens|cap)")
_TOO_HIGH = re.compile(
    r"too (?:large|high|big)|exceed|at most|less than|greater than|<=|above|range|maximum|limit"
)
_REJECTED = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|unexpected|extra|not (?:permitted|allowed)"
    r"|both|same time|together|simultaneous"
)
_AFFORDS = re.compile(r"afford (\d{1,9})")
_RATE = re.compile(r"request too large.{0,300}?limit:? (\d{1,9}), requested:? (\d{1,9})")
_MINUTE = re.compile(r"tokens per min.{0,40}?limit:? (\d{1,9}), used:? (\d{1,9}), requested:? (\d{1,9})")
_WINDOW = re.compile(
    r"context (?:length|window|limit|size)(?:: \d+ \+ \d+ >|\D{0,20}) ?(\d{1,9})"
    r"|new_tokens` must be <= (\d{1,9})"
)
_INPUT = re.compile(r"\b(\d{1,9}) (?:tokens )?(?:`?input|in (?:the|your)|from the input|of text input|\+)")


class Rejection(NamedTuple):
    field: str
    """The field of the request that the error is about."""
    lower_cap: int | None = None
    """The cap is too high, and this one may pass. None means that the field must be left out."""
    depends_on_prompt: bool = False
    """`lower_cap` is what this prompt leaves of the context window, so it says little about the next."""
    this_minute: bool = False
    """`lower_cap` is what is left of the tokens a minute, against which OpenAI counts the cap."""


def rejection(request: ModelRequest, cap: int | None, status: int, content: bytes) -> Rejection | None:
    """`cap` is what the last `rewrite` was given. None for an error that the caller would have had anyway."""
    if status not in _STATUSES or not request.added:
        return None
    text = _THOUSANDS.sub("", content[:_LONGEST].decode(errors="replace").lower().replace("\\u003c", "<"))
    prompt = request.prompt
    # If the caller set a cap, ours is lower, and theirs would have been too high as well.
    if cap is not None and (prompt.cap is None or prompt.cap_ignored):
        field = min(request.new_fields().intersection(request.cap_fields) or request.added)
        if found := _too_high(field, cap, status, text):
            return found if prompt.least_cap <= (found.lower_cap or 0) < cap else None
    if status not in (400, 422):
        return None
    if "stream_options" in request.added and ("stream_options" in text or "include_usage" in text):
        return Rejection("stream_options")
    named = [name for name in sorted(request.new_fields()) if name.lower() in text]
    return Rejection(named[0]) if named and _REJECTED.search(text) else None


def _too_high(field: str, cap: int, status: int, text: str) -> Rejection | None:
    if affords := _AFFORDS.search(text):
        return Rejection(field, int(affords[1]) * 9 // 10)  # the credit falls with each call
    if rate := _RATE.search(text):
        room = cap - (int(rate[2]) - int(rate[1]))
        return Rejection(field, room // 2)  # all of it would leave nothing of the minute for the next call
    if (minute := _MINUTE.search(text)) and int(minute[3]) >= cap:
        room = min(cap // 4, int(minute[1]) - int(minute[2]) - (int(minute[3]) - cap))
        return Rejection(field, room, this_minute=True) if room >= _LEAST_MAXIMUM else None
    if status in (402, 429):
        return None
    figures = [int(figure) for figure in _FIGURE.findall(text)]
    names_cap = _CAP.search(text)
    fraction = min(cap // 2, _USUAL_MAXIMUM)
    if window := _WINDOW.search(text):
        if cap not in figures and not names_cap:
            return None
        size, taken = int(window[1] or window[2]), _INPUT.search(text)
        room = size - int(taken[1]) if taken else min(size // 2, fraction)
        # Newer vLLM stops counting where the window is full, so its figure is only a least.
        return Rejection(field, min(room, fraction) if "at least" in text else room, True)
    if not (names_cap and _TOO_HIGH.search(text)):
        return None
    if lower := [figure for figure in figures if _LEAST_MAXIMUM <= figure < cap]:
        return Rejection(field, max(lower) - ("exclusive" in text))
    return None if _REJECTED.search(text) else Rejection(field, fraction)
