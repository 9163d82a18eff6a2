"""When a cap renews."""

from datetime import datetime

import pytest

from loopbound import Cap
from loopbound.values.amounts import ZERO
from loopbound.values.periods import is_current, span_at
from tests.stores.kit import a_hold, begin, spend, take, tenant, total, usd

PARIS = "Europe/Paris"


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


@pytest.mark.parametrize(
    ("calendar", "start", "end", "name"),
    [
        (("month",), "2027-12-01T00", "2028-01-01T00", "2027-12"),
        (("hour",), "2027-01-31T23", "2027-02-01T00", "2027-01-31T23"),
        (("week",), "2026-12-28T00", "2027-01-04T00", "2026-W53"),
        (("week", PARIS), "2027-03-21T23", "2027-03-28T22", "2027-W12 Europe/Paris"),
        (("day", PARIS), "2027-10-30T22", "2027-10-31T23", "2027-10-31 Europe/Paris"),
        (("hour", PARIS), "2027-10-31T00", "2027-10-31T01", "2027-10-31T02+0200 Europe/Paris"),
        (("hour", PARIS), "2027-10-31T01", "2027-10-31T02", "2027-10-31T02+0100 Europe/Paris"),
        (("hour", "Asia/Kolkata"), "2027-01-01T00:30", "2027-01-01T01:30", "2027-01-01T06+0530 Asia/Kolkata"),
        # This day has no midnight.
        (("day", "America/Santiago"), "2024-09-08T04", "2024-09-09T03", "2024-09-08 America/Santiago"),
        (("month", "UTC", 15), "2026-12-15T00", "2027-01-15T00", "2026-12 from day 15"),
        (("month", "UTC", 31), "2027-01-31T00", "2027-02-28T00", "2027-01 from day 31"),
        (("month", PARIS, 31), "2028-02-28T23", "2028-03-30T22", "2028-02 from day 31 Europe/Paris"),
    ],
)
def test_a_span_runs_from_its_first_second_to_its_last(calendar, start, end, name):
    schedule = Cap("k", **dict(zip(("period", "timezone", "first_day"), calendar, strict=False))).schedule
    start, end = at(start), at(end)
    for inside, outside in ((start, start - 0.5), (end - 0.5, end)):
        assert span_at(schedule, outside).name != name
        assert span_at(schedule, inside) == (name, start, end)
        assert is_current(name, inside) and not is_current(name, outside)


def test_a_cap_renews_at_local_midnight_on_the_stores_clock(clock, ledger, store):
    account = tenant(cap=1, period=Cap("acme", timezone=PARIS, first_day=15).schedule)
    clock.set(datetime.fromisoformat("2027-07-14T21:50Z"))
    begin(ledger)
    assert spend(ledger, 1, account)
    refused = ledger.hold(a_hold(1, account))
    assert (refused.granted, [each.resets_at for each in refused.balances]) == (
        False,
        [None, at("2027-07-14T22")],
    )
    clock.advance(660)
    assert spend(ledger, 0.5, account)
    assert [(each.period, each.spent.usd) for each in store.tenants()] == [
        (f"2027-07 from day 15 {PARIS}", 0.5)
    ]
    assert len(store.tenants(past=True)) == 2


def test_balances_are_read_as_a_hold_would_find_them(ledger, store):
    begin(ledger)
    spend(ledger, 0.25, tenant(cap=1))
    take(ledger, 0.5, tenant(cap=1))
    store.set_cap("acme", 2)
    found = ledger.balances([total(), tenant(cap=1), tenant("new", 3), total("ghost")])
    assert found[:2] == ledger.hold(a_hold(9, tenant(cap=1))).balances
    assert (found[1].spent.usd, found[1].held.usd, found[1].limits.usd) == (usd(0.25), usd(0.5), usd(2))
    assert found[2][:2] == found[3][:2] == (ZERO, ZERO)
    assert [each.tenant for each in store.tenants()] == ["acme"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"timezone": "Paris"}, "not a time zone"),
        ({"timezone": "Europe"}, "not a time zone"),
        ({"timezone": ""}, "not a time zone"),
        ({"timezone": PARIS, "period": None}, "needs a period"),
        ({"first_day": 2, "period": "week"}, "first_day needs"),
        ({"first_day": 32}, "first_day"),
    ],
)
def test_a_calendar_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Cap("k", **fields)
