"""The calendar on which a shared cap renews."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple

Period = Literal["hour", "day", "week", "month"]


class LocalPeriod(NamedTuple):
    """A period in another time zone than UTC, or a month that does not start on the 1st."""

    period: Period
    timezone: str = "UTC"
    first_day: int = 1


Schedule = Period | LocalPeriod | None
"""When a balance starts again from nothing. None is never."""


class Span(NamedTuple):
    """One turn of a schedule, in Unix seconds. Stores keep a balance under its name."""

    name: str
    start: float
    end: float | None


_FOR_EVER = Span("", 0, None)
_WORDS = {"hour": " this hour", "day": " today", "week": " this week", "month": " this month"}
_NAME = re.compile(r"\d+-(?P<week>W)?\d+(?P<day>-\d+)?(?P<hour>T\S+)?(?: from day (\d+))?(?: (\S+))?")
_MOST_SCHEDULES = 50_000
_latest: dict[Schedule, Span] = {}


def time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(
            f'{name!r} is not a time zone known here. Use a name such as "Europe/Paris", '
            "and install tzdata if the system has no zones"
        ) from None


def period_words(schedule: Schedule) -> str:
    """The end of "has used $2 of $2": " today", or " this month (from day 15, Europe/Paris)"."""
    if not isinstance(schedule, LocalPeriod):
        return _WORDS[schedule] if schedule else ""
    period, zone, first_day = schedule
    notes = [f"from day {first_day}"] * (first_day != 1) + [zone] * (zone != "UTC")
    return f"{_WORDS[period]} ({', '.join(notes)})"


def local_time(schedule: Schedule, moment: float) -> datetime:
    """Unix seconds as a time in the schedule's zone."""
    return datetime.fromtimestamp(
        moment, time_zone(schedule.timezone) if isinstance(schedule, LocalPeriod) else UTC
    )


def span_at(schedule: Schedule, now: float) -> Span:
    """The span that a moment is in. A cap renews at its `end`."""
    if schedule is None:
        return _FOR_EVER
    span = _latest.get(schedule)
    if span is None or not span.start <= now < (span.end or 0):
        if len(_latest) > _MOST_SCHEDULES:
            _latest.clear()
        local = schedule if isinstance(schedule, LocalPeriod) else LocalPeriod(schedule)
        span = _latest[schedule] = _span(local, now)
    return span


def is_current(name: str, now: float) -> bool:
    """Whether `now` is in the span with this name."""
    if not (parts := _NAME.fullmatch(name)):
        return not name
    week, day, hour, first_day, zone = parts.groups()
    period: Period = "hour" if hour else "day" if day else "week" if week else "month"
    return span_at(LocalPeriod(period, zone or "UTC", int(first_day or 1)), now).name == name


def _span(schedule: LocalPeriod, now: float) -> Span:
    period, zone, first_day = schedule
    here = datetime.fromtimestamp(int(now), time_zone(zone))
    place = "" if zone == "UTC" else f" {zone}"
    if period == "hour":
        # The offset tells apart the two hours that share a name when the clocks go back.
        start = int(now) - here.minute * 60 - here.second
        return Span(f"{here:%Y-%m-%dT%H}{place and f'{here:%z}'}{place}", start, start + 3600)
    today = here.date()
    if period == "day":
        name, days = f"{today}", (today, today + timedelta(1))
    elif period == "week":
        monday = today - timedelta(today.weekday())
        name, days = f"{monday:%G-W%V}", (monday, monday + timedelta(7))
    else:
        month = today.year * 12 + today.month - 1
        month -= today < _day_of(month, first_day)
        days = _day_of(month, first_day), _day_of(month + 1, first_day)
        name = f"{days[0]:%Y-%m}" + f" from day {first_day}" * (first_day != 1)
    begins, ends = (datetime(*day.timetuple()[:3], tzinfo=here.tzinfo).timestamp() for day in days)
    return Span(name + place, begins, ends)


def _day_of(month: int, day: int) -> date:
    """That day of a month counted from the year 0, or its last day if it is too short."""
    last = date((month + 1) // 12, (month + 1) % 12 + 1, 1) - timedelta(1)
    return last.replace(day=min(day, last.day))
