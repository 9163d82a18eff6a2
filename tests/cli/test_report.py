from decimal import Decimal
from pathlib import Path

import pytest

from loopbound import Budget
from tests.cli.browser import ODD, SHOWN, look

FACTS = """{
    backlog: all('section:first-of-type tbody tr').map(row => [...row.cells].map(c => c.innerText)),
    limit: box(page.querySelector('figure line.limit')).x,
    bars: [...page.querySelector('figure').querySelectorAll('rect')].filter(each => box(each).height)
        .map(each => [each.classList[0], box(each).left, box(each).right, box(each).height]),
}"""


@pytest.fixture
def browser(tmp_path):
    return lambda width: look(tmp_path / "report.html", width, FACTS)


@pytest.fixture
def filled(work):
    for task, calls in [("easy", 1)] * 4 + [("rare", 9), (ODD, 9), (ODD, 9)]:
        work(calls, name=ODD, tenant=ODD if calls > 1 else "acme", task=task, model_calls=3)


def test_the_figures_add_up_to_the_bill(cli, work, filled):
    figures = cli.json("report")

    bill = work.provider.bill.usd
    assert Decimal(figures["spend"]["usd"]) == bill
    for part in ("periods", "tenants", "names"):
        assert sum(Decimal(each["spend"]["usd"]) for each in figures[part]) == bill
    assert [(each["tenant"], each["spend"]["runs"]) for each in figures["tenants"]] == [(ODD, 3), ("acme", 4)]
    measures = figures["names"][0]["measures"]
    calls = measures["model_calls"]
    assert (calls["runs"], calls["cut_short"], calls["limit"]) == ([0, 4, 0, 3], [0, 0, 0, 3], "3")
    assert {(sum(each["runs"]), sum(each["cut_short"])) for each in measures.values()} == {(7, 3)}
    assert cli.json("report", "--limit", 1)["left_out"] == {"names": 0, "tenants": 1, "backlog": 1}
    assert cli.json("report", "--tenant", "acme")["backlog"] == []


@pytest.mark.parametrize("width", [1200, 375])
def test_in_a_browser_the_page_draws_runs_against_their_limit_and_text_stays_text(
    cli, filled, browser, width
):
    assert cli("report", "--html", "report.html", "--name", ODD).status == 0

    page = browser(width)

    assert page["title"] == "loopbound report" and not {"img", "script", "link"} & set(page["elements"])
    assert page["texts"].count(SHOWN) == 6
    assert [[*row[:4], row[5]] for row in page["backlog"][:2]] == [
        ["2", "model_calls", SHOWN, SHOWN, "$0.021"],
        ["1", "model_calls", SHOWN, "rare", "$0.01"],
    ]
    assert page["backlog"][0][4].startswith('"plan": agent (cli/conftest.py:')
    [(fine, _, fine_right, fine_height), (cut, cut_left, cut_right, cut_height)] = page["bars"]
    assert (fine, cut) == ("fine", "cut") and fine_right < cut_left < page["limit"] < cut_right
    assert cut_height / fine_height == pytest.approx(3 / 4, abs=0.01)
    assert (page["fetched"], page["overflow"]) == (0, 0)


def test_a_report_can_be_made_of_one_run_that_spent_nothing_or_is_still_going(cli):
    with Budget(model_calls=0, usd=None).start():
        assert cli("report", "--html", "report.html").status == 0
    assert cli("report", "--html", "report.html").status == 0

    assert "No run was stopped" in Path("report.html").read_text(encoding="utf-8")
