"""One model's prices as integer arithmetic."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil
from time import time
from typing import NamedTuple

from loopbound.values.amounts import UNITS_PER_USD
from loopbound.values.prompt import IN_THE_US, Prompt, Tokens

Steps = list[tuple[int, Fraction]]
"""A price from each input size on, rising: [(0, 3), (200_000, 6)]."""

Sheet = Mapping[str, Steps]
"""Prices under the price list's keys, such as input_mtok."""

_FINE = 10**12  # a token can cost a fraction of a unit, so only totals are rounded (up)
_MOST_TIERS = 16
_IN, _OUT, _READ, _WRITE = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
_LONG_WRITES = ("cache_write_1h_tokens", "cache_write_12h_tokens")
_SEARCHES = ("web_searches", "storage_searches")
_NO_DEARER = frozenset(
    {"default", "standard", "standard_only", "auto", "on_demand", "unspecified", "flex", "batch"}
    | {"provisioned", "provisioned_throughput", "reserved", "scale"}
)
"""Tiers that cost no more for each token than the standard one."""
_MEDIA = ("audio", "image", "video")

# Each unit with the units whose counts include it, which come before it.
_WITHIN: dict[str, tuple[str, ...]] = {
    _IN: (),
    _OUT: (),
    _READ: (_IN,),
    _WRITE: (_IN,),
    **dict.fromkeys(_LONG_WRITES, (_IN, _WRITE)),
    **{f"input_{kind}_tokens": (_IN,) for kind in _MEDIA},
    **{f"cache_{kind}_read_tokens": (_IN, _READ, f"input_{kind}_tokens") for kind in _MEDIA},
    **{f"output_{kind}_tokens": (_OUT,) for kind in (*_MEDIA, "reasoning", "citation")},
    **dict.fromkeys(_SEARCHES, ()),
    "requests": (),
}


class _Band(NamedTuple):
    """The rates for one tier and one range of input sizes."""

    added: dict[str, int]
    """What each unit costs on top of the units that include it."""
    text: int
    write: int
    long_write: int
    media: int
    output: int
    fee: int
    search: int


class _Bands(NamedTuple):
    starts: list[int]
    bands: list[_Band]
    sheet: Sheet
    minute: float


class _Line(NamedTuple):
    """The dearest rates of one band for one kind of request."""

    above: int
    """The band applies to an input of more tokens than this."""
    input: int
    output: int
    fee: int
    search: int


def _band(sheet: Sheet, size: int) -> _Band:
    rates, added = dict[str, int](), dict.fromkeys(_WITHIN, 0)
    for unit, parents in _WITHIN.items():
        is_tokens = unit.endswith("_tokens")
        if steps := sheet.get(unit.removesuffix("tokens") + "mtok" if is_tokens else unit + "_kcount"):
            price = [price for start, price in steps if start <= size][-1]
            rates[unit] = ceil(price * UNITS_PER_USD * _FINE / (10**6 if is_tokens else 10**3))
            added[unit] = rates[unit] - sum(added[parent] for parent in parents)

    def dearest(*units: str) -> int:
        return max(rates.get(unit, 0) for unit in units)

    return _Band(
        added,
        dearest(_IN, _READ),
        dearest(_WRITE),
        dearest(*_LONG_WRITES),
        dearest(*(f"input_{kind}_tokens" for kind in _MEDIA)),
        dearest(*(unit for unit in _WITHIN if unit.startswith("output"))),
        dearest("requests"),
        dearest(*_SEARCHES),
    )


class Rates:
    """`sheet` gives the prices for a tier at a time. `unnamed_tier` is held when no tier is known yet.

    `may_be_in_us` means that an account's settings can make any request one that is served in the US.
    `listed_tiers` have prices of their own; None means that one price covers every tier.
    `one_search_fee` means that a reply pays for one search, however many it ran.
    `guess` says why the real prices may be higher, as a clause.
    """

    def __init__(
        self,
        sheet: Callable[[str | None, float], Sheet],
        *,
        unnamed_tier: str | None = None,
        may_be_in_us: bool = False,
        listed_tiers: frozenset[str] | None = None,
        one_search_fee: bool = False,
        guess: str | None = None,
    ) -> None:
        self._sheet = sheet
        self._unnamed_tier = unnamed_tier
        self._known_tiers = None if listed_tiers is None else listed_tiers | _NO_DEARER
        self._may_be_in_us, self._one_search_fee, self._guess = may_be_in_us, one_search_fee, guess
        self._tiers: dict[str | None, _Bands] = {}
        self._lines = lru_cache(_MOST_TIERS)(self._work_out_lines)

    def guess(self, tier: str | None) -> str | None:
        """Why the real price at this tier may be higher, as a clause."""
        known = self._known_tiers
        if tier and known is not None and (tier := tier.removesuffix(IN_THE_US)) not in known:
            return self._guess or f'the price list lacks its "{tier[:40]}" tier'
        return self._guess

    def _load(self, tier: str | None) -> _Bands:
        """Prices change by date and time of day, always on the minute, so these last until the next."""
        now, known = time(), self._tiers.get(tier)
        sheet = self._sheet(tier, now)
        if known and known.sheet == sheet:
            known = known._replace(minute=now // 60)
        else:
            starts = sorted({start for steps in sheet.values() for start, _ in steps} | {0})
            known = _Bands(starts[1:], [_band(sheet, start) for start in starts], sheet, now // 60)
        if len(self._tiers) > _MOST_TIERS:
            self._tiers = {}
        self._tiers[tier] = known
        return known

    def worst(self, input_tokens: int, output_tokens: int, prompt: Prompt) -> int:
        """The dearest charge for at most this many tokens, in UNITS_PER_USD."""
        has_media, worst = bool(prompt.media or prompt.hidden or prompt.continues), 0
        lines = self._lines(time() // 60, prompt.tier, prompt.writes_cache, prompt.long_cache, has_media)
        for above, input_rate, output_rate, fee, search in lines:
            if input_tokens > above:
                fees = fee + prompt.searches * search
                worst = max(worst, input_tokens * input_rate + output_tokens * output_rate + fees)
        return -(-worst // _FINE)

    def _work_out_lines(
        self, minute: float, tier: str | None, writes_cache: bool, long_cache: bool, has_media: bool
    ) -> list[_Line]:
        """Each way in which such a request may be charged in this minute."""
        lines = []
        tiers = {None, tier or self._unnamed_tier}  # any request may be served at the standard tier
        if self._may_be_in_us:
            tiers.add((tier or "") + IN_THE_US)
        for served in tiers:
            starts, bands, _, _ = self._load(served)
            for above, band in zip([-1, *starts], bands, strict=True):
                write = max(band.write, band.long_write * long_cache)
                rate = max(band.text, write * writes_cache, band.media * has_media)
                lines.append(_Line(above, rate, band.output, band.fee, band.search))
        return lines

    def cost(self, tokens: Tokens, tier: str | None) -> int:
        """The charge for reported usage, in UNITS_PER_USD."""
        known = self._tiers.get(tier)
        starts, bands, _, _ = known if known and known.minute == time() // 60 else self._load(tier)
        band = bands[bisect_left(starts, tokens.input)]
        added = band.added
        fine = (
            tokens.input * added[_IN]
            + tokens.output * added[_OUT]
            + tokens.cache_read * added[_READ]
            + tokens.cache_write * added[_WRITE]
            + band.fee
        )
        for unit, number in tokens.extra:
            is_one_fee = self._one_search_fee and unit == "web_searches"
            fine += (1 if is_one_fee else number) * added.get(unit, 0)
        return max(-(-fine // _FINE), 0)
