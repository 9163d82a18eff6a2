import traceback
from decimal import Decimal

import pytest

from loopbound import Budget, Rate

FILE = """\
# Limits for the café.
model_calls = 10
tokens = 120_000
seconds = "45s"
usd = "$0.50"
on_limit = "wrap_up"

[tools.search]
calls = 5
breaker = { failures = 3, cooldown = "2m" }

[prices]
mine = { input = "$0.20", output = 0.8 }
alias = "openai/gpt-4o"

[budgets.research]
seconds = "5m"
tokens = "none"
usd = "default"
on_limit = { usd = "fail" }
tools.search.breaker.failures = 9
prices.mine.output = 2
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name=None):
        (tmp_path / "b.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Budget.from_file(tmp_path / "b.toml", name)

    return load


def test_the_top_level_is_a_budget_in_which_only_what_is_written_is_set(load):
    budget = load(FILE)

    assert (budget.model_calls, budget.tokens, budget.seconds, budget.usd) == (
        10,
        120_000,
        45,
        Decimal("0.5"),
    )
    assert budget.prices["mine"].output == Decimal("0.8") and budget.prices["alias"] == "openai/gpt-4o"
    assert budget.tools["search"].model_fields_set == {"calls", "breaker"}
    assert load("usd = 1").model_fields_set == {"usd"}


def test_a_named_budget_inherits_and_its_tables_merge(load):
    budget = load(FILE, "research")

    assert (budget.name, budget.model_calls, budget.seconds, budget.tokens) == ("research", 10, 300, None)
    assert "usd" not in budget.model_fields_set
    assert budget.on_limit == {"*": "wrap_up", "usd": "fail"}
    search = budget.tools["search"]
    assert (search.calls, search.breaker.failures, search.breaker.cooldown) == (5, 9, 120)
    assert (budget.prices["mine"].input, budget.prices["mine"].output) == (Decimal("0.2"), 2)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(FILE.replace("\n", "\r\n").encode("utf-8-sig"), "research") == load(FILE, "research")


def test_a_budget_from_a_file_holds_on_the_bill(load, work):
    outcome = work(9, budget=load('usd = "$0.01"'))

    assert outcome.stop.bound == "usd" and 0 < work.provider.bill.usd <= Decimal("0.01")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('seconds = "1h30m"', 5400),
        ('seconds = " 2 Minutes"', 120),
        ('seconds = "250ms"', 0.25),
        ("seconds = 1.5", 1.5),
        ('usd = "$1,200.50"', Decimal("1200.5")),
        ('usd = "$.05"', Decimal("0.05")),
        ('usd = "2 USD"', 2),
        ("usd = 0.1", Decimal("0.1")),
        ("usd = 0", 0),
        ('tokens = "120,000"', 120_000),
        ('tokens = "1.5M"', 1_500_000),
        ("tokens = 1e6", 1_000_000),
        ('repeats = "None"', None),
        ('tenant_period = "none"', None),
        ('name = "none"', "none"),
    ],
)
def test_values_are_read_as_people_type_them(load, line, value):
    assert getattr(load(line), line.split()[0]) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model_call = 3", "unknown key model_call. Did you mean model_calls?"),
        ("[budgets.other]\nsecs = 3", "unknown key budgets.other.secs"),
        ('[tools."a b".breaker]\nfails = 3', 'unknown key tools."a b".breaker.fails'),
        ("[research]\nusd = 1", "unknown key research"),
        ('seconds = "5 months"', 'seconds = "5 months": expected a duration'),
        ("seconds = 00:05:00", "seconds = 00:05:00: expected a duration"),
        ('usd = "$0,50"', 'usd = "$0,50": expected dollars'),
        ('usd = "0,500"', "expected dollars"),
        ('usd = "€5"', "expected dollars"),
        ("usd = inf", '"none"'),
        ("usd = 1e999999999", "expected dollars"),
        ("usd = -1", "usd = -1"),
        ("usd = false", "usd = false"),
        ("tokens = 120.000", "tokens = 120.000: expected a whole number"),
        ('tokens = "120.000"', "expected a whole number"),
        ("tokens = 0x" + "f" * 5000, "tokens = (a very large number)"),
        ("seconds = 45s", 'line 1, column 13). Text needs straight quotes, as in "45s"'),
        ("tokens = 1\nusd =\u00a01", "line 2, column 6). That line has a no-break space"),
        ("```toml\nusd = 1\n```", "backticks"),
        ("# usd = 1", "it sets nothing"),
        ("usd = 1\nusd = 2", "line 2"),
        ('on_limit = "halt"', "on_limit = \"halt\": input should be 'stop'"),
        ('on_limit = { usd = "halt" }', 'on_limit.usd = "halt"'),
        ('on_limit = { store = "wrap_up" }', "store cannot wrap_up"),
        ("repeats = false", '"none" to switch it off'),
        ("prices.mine.input = 1", "prices.mine: a Price needs both input and output"),
        ("tools.search = 5", "tools.search = 5: expected a table"),
        ("[[budgets]]\nusd = 1", "budgets: expected a table"),
        ('approver = "me"', "only be set in Python"),
        ("[budgets.a]\n[budgets.b]", 'give name= one of "a", "b"'),
        ("usd = 1".encode("utf-16"), "Save the file as UTF-8"),
        ("\n# café".encode("cp1252"), "line 2 is not UTF-8"),
        ("#" * 1_000_001, "at most 1,000,000 bytes"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a." * 400_000 + "a = 1", "more than 100 dots"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_fault_names_the_file_the_key_and_the_value(load, text, cause):
    with pytest.raises(ValueError, match=r"b\.toml: ") as caught:
        load(text)

    assert cause in str(caught.value)


def test_a_fault_is_placed_in_the_table_where_it_was_written(load):
    with pytest.raises(ValueError, match=r"budgets\.a\.repeats\.limit = 0"):
        load("[budgets.a]\nrepeats.limit = 0", "a")
    with pytest.raises(ValueError, match=r": repeats\.limit = 0"):
        load("repeats.limit = 0\n[budgets.a]\nrepeats.window = 9", "a")
    with pytest.raises(ValueError, match=r'no \[budgets\.b\]\. It has "a"'):
        load("[budgets.a]", "b")


@pytest.mark.parametrize(
    "line", ['store = "{}"', 'stor = "{}"', "store = {}", 'usd = "{}"', 'store = ["{}"]']
)
def test_a_fault_never_shows_a_stores_password(load, line):
    with pytest.raises(ValueError) as caught:
        load(line.format("mysql://me:" + "hunter" + "2@db/app"))

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ('holds = "none"', "holds", "none"),
        ('holds = "worst"', "holds", "worst"),
        ('alert_at = [0.9, "50%", 1]', "alert_at", (0.5, 0.9, 1)),
        ('alert_at = "75 %"', "alert_at", (0.75,)),
        ('alert_at = "none"', "alert_at", ()),
        ("tell_model = true", "tell_model", True),
        ('cheaper_models."gpt-4.1" = "gpt-4.1-mini"', "cheaper_models", {"gpt-4.1": "gpt-4.1-mini"}),
        ('tenant_period = "week"', "tenant_period", "week"),
    ],
)
def test_a_setting_that_is_not_an_amount_is_read(load, line, field, value):
    assert getattr(load(line), field) == value


@pytest.mark.parametrize("shares", ["[80]", '["0,8"]', "[nan]", "[true]", "[[0.5]]", f"[{'9' * 400}]"])
def test_an_alert_that_is_not_a_share_is_refused(load, shares):
    with pytest.raises(ValueError, match=r"alert_at.*expected shares of a limit"):
        load(f"alert_at = {shares}")


def test_a_models_name_with_a_dot_is_told_to_take_quotes(load):
    with pytest.raises(ValueError, match="a name with a dot needs quotes"):
        load('[cheaper_models]\ngpt-4.1 = "gpt-4.1-mini"')


RATES = """\
reserve_usd = "$0.30"

[rates.openai]
model_calls = 500
tokens = "2M"

[rates.burn]
usd = "$20"
seconds = "1h"

[budgets.nightly]
rates.openai.model_calls = 50
rates.burn = "none"

[budgets.free]
rates = "none"
"""


def test_rates_are_tables_that_a_named_budget_can_change_or_drop(load):
    budget = load(RATES)
    assert budget.rates == (
        Rate("openai", model_calls=500, tokens=2_000_000),
        Rate("burn", usd=20, seconds=3600),
    )
    assert budget.reserve_usd == Decimal("0.30")
    assert Budget(**budget.model_dump()) == Budget.model_validate_json(budget.model_dump_json()) == budget
    assert load(RATES, "nightly").rates == (Rate("openai", model_calls=50, tokens=2_000_000),)
    assert load(RATES, "free").rates == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rates.a.usd = 1\nrates.b.model_calls = 0", "rates.b.model_calls = 0: input should be greater"),
        ("rates.a.seconds = 60", "rates.a: a rate needs model_calls, tokens or usd"),
        ("rates.a.token = 5", "unknown key rates.a.token. Did you mean tokens?"),
        ("rates.model_calls = 5", "rates.model_calls = 5: expected a table"),
        ("[[rates]]\nkey = 'a'", "rates: expected a table, such as [rates.NAME]"),
    ],
)
def test_a_mistake_in_a_rate_is_named(load, text, words):
    with pytest.raises(ValueError) as caught:
        load(text)
    assert words in str(caught.value)
