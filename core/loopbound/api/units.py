"""Durations, money and counts as people type them. A form that could mean two things is refused."""

import re
from decimal import Decimal
from fractions import Fraction

_NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,5}|\d[\d_]{0,24})"
_DECIMAL = rf"(?:{_NUMBER}(?:\.\d{{1,18}})?|\.\d{{1,18}})"
_SECONDS_IN = {
    **dict.fromkeys(("ms",), Fraction(1, 1000)),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Fraction(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Fraction(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Fraction(3600)),
    **dict.fromkeys(("d", "day", "days"), Fraction(86_400)),
    **dict.fromkeys(("w", "week", "weeks"), Fraction(604_800)),
}
_PART = rf"({_DECIMAL})\s*({'|'.join(sorted(_SECONDS_IN, key=len, reverse=True))})\s*"


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", "").replace("_", ""))


def parse_seconds(text: str) -> float:
    text = text.strip().lower()
    if re.fullmatch(_DECIMAL, text):
        return float(_decimal(text))
    if not re.fullmatch(rf"(?:{_PART}){{1,6}}", text):
        raise ValueError('expected a duration such as "45s", "5m" or "1h30m"')
    return float(sum(Fraction(_decimal(n)) * _SECONDS_IN[unit] for n, unit in re.findall(_PART, text)))


def parse_dollars(text: str) -> Decimal:
    if not (found := re.fullmatch(rf"(?:(?:\$|usd)\s*)?({_DECIMAL})\s*(?:\$|usd)?", text.strip().lower())):
        raise ValueError('expected dollars such as "$0.50" or "$1,200", with a point before the cents')
    return _decimal(found[1])


def parse_count(text: str) -> int:
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return int(_decimal(text))
    if found := re.fullmatch(r"(\d{1,12}(?:\.\d{1,2})?)\s*([km])", text):
        return int(Fraction(found[1]) * (1000 if found[2] == "k" else 1_000_000))
    raise ValueError('expected a whole number such as 25, 120_000 or "120k"')


def parse_share(text: str) -> Decimal:
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?%", text)):
        raise ValueError("expected a percentage with its sign, such as 5%")
    return Decimal(found[1]) / 100
