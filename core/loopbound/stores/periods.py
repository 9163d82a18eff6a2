"""The names of UTC periods."""

import time

from loopbound.values.caps import Period

_FORMATS: dict[Period, str] = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m"}
_named: tuple[float, dict[Period | None, str]] = (-1, {})


def periods_at(now: float) -> dict[Period | None, str]:
    """The hour, day and month that a moment is in. The period that never ends is ""."""
    global _named
    hour, names = _named
    if hour != now // 3600:
        names = {None: ""}
        for period, form in _FORMATS.items():
            names[period] = time.strftime(form, time.gmtime(now))
        _named = (now // 3600, names)
    return names
