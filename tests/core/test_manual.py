"""The manual's code prints what it shows, its sums are right, and it stays short."""

import re
from decimal import Decimal

import openai
import pytest

import loopbound
from loopbound import Budget, ToolRule, bounded_tool, open_store
from loopbound.testing import Reply
from tests.pages import PAGES, ROOT, blocks, file_name, follow, pages_of, steady

DOCS = ROOT / "docs"
FOR_CONTRIBUTORS = ("architecture.md", "benchmarks.md")
STEP_BY_STEP = [page for page in PAGES if any(map(file_name, blocks(page, "python")))]
CONCEPTS = (DOCS / "concepts.md").read_text("utf-8")

test_the_manuals_code_prints_what_it_shows = pages_of("core")


@pytest.mark.parametrize("page", STEP_BY_STEP, ids=lambda page: page.name)
def test_a_page_can_be_followed_from_top_to_bottom(page, provider, tmp_path):
    for shown, printed in follow(page, tmp_path):
        assert steady(printed) == steady(shown)


def ask(client, prompt):
    client.chat.completions.create(model="gpt-5.2", messages=[{"role": "user", "content": prompt}])


def test_the_hold_that_is_worked_through_in_dollars(provider, tmp_path):
    url, client, balances = f"sqlite:///{tmp_path}/runs.db", openai.OpenAI(), []

    def script(request):
        balances.extend(open_store(url).tenants())
        return Reply("Done.", output_tokens=1000)

    def work():
        ask(client, "many" * 20_000)
        bounded_tool(lambda: "Bought.", "buy")()  # which brings the spend to $0.40
        ask(client, "many" * 20_000)

    provider.script = script
    Budget(usd=1, store=url, tools={"buy": ToolRule(usd="0.351")}).run(work, tenant="acme")

    during = balances[-1]
    spent, held, cap = during.spent.usd, during.held.usd, provider.requests[-1].cap
    assert f"at {cap:,}, and holds that" in CONCEPTS
    assert f"| ${spent:.3f} | ${held:.3f} | ${1 - spent - held:.3f} |" in CONCEPTS
    after = provider.bill.usd + Decimal("0.351")
    assert f"| ${after:.3f} | | ${1 - after:.3f} |" in CONCEPTS


def test_the_task_of_84_cents_fits_the_budget_that_it_is_said_to_need(provider):
    client, provider.script = openai.OpenAI(), [Reply("Done.", input_tokens=20_000, output_tokens=2500)]

    outcome = Budget(usd="0.88").run(lambda: [ask(client, f"{n:04}" * 19_990) for n in range(12)])

    assert (outcome.status, provider.bill.usd) == ("complete", Decimal("0.84"))


@pytest.mark.parametrize("bound", ["model_calls", "tokens", "seconds", "usd"])
def test_the_table_of_defaults(bound):
    with_a_limit = Budget(output_tokens=1000)
    figures = [getattr(budget, bound) for budget in (Budget(), with_a_limit)]
    cells = ["none" if figure is None else f"{figure:,.0f}" for figure in figures]

    assert f"| `{bound}` | {' | '.join(cells)} |" in CONCEPTS


def test_the_pages_to_learn_from_have_at_most_9000_words():
    pages = [page for page in PAGES if page.parent.name != "reference" and page.name not in FOR_CONTRIBUTORS]

    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= 9000


def test_there_are_at_most_40_rare_cases():
    sections = [re.findall(r"^#+ Rare cases\n(.*?)(?=^#|\Z)", prose(page), re.M | re.S) for page in PAGES]

    assert 0 < sum(len(re.findall(r"^- ", text, re.M)) for each in sections for text in each) <= 40


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: loopbound\.(\w+)", prose(DOCS / "reference" / "api.md"), re.M)

    assert set(loopbound.__all__) - set(listed) == set()


def test_the_sites_menu_has_every_page():
    listed = re.findall(r"[\w/-]+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)

    assert {DOCS / path for path in listed} == set(DOCS.rglob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))

    assert [link for link in links if not resolves(link, page)] == []
