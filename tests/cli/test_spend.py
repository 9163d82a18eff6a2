import csv
import json
from datetime import UTC, datetime
from decimal import Decimal

import openai
import pytest

from loopbound import Budget, Cap, open_store
from loopbound.cli.output import emit
from loopbound.testing import Reply


def leave_a_stream(provider, **options):
    client = openai.OpenAI(base_url=provider.base_url, api_key="unused")
    provider.script = [Reply("word " * 50, drip=0.01, chunks=10)]

    def chat():
        ask = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hello"}]}
        with client.chat.completions.create(**ask, stream=True) as stream:
            next(stream)

    return Budget().run(chat, **options)


def test_the_table_json_and_csv_all_equal_the_bill(cli, work):
    work(3, tenant="acme", name="support"), work(tenant="acme", name="sales"), work(2, name="support")
    today = str(datetime.now(UTC).date())

    rows = cli.json("spend", "--by", "name,tenant,model,day")

    assert [list(row.values())[:5] for row in rows] == [
        ["sales", "acme", "gpt-4o", today, 1],
        ["support", "", "gpt-4o", today, 2],
        ["support", "acme", "gpt-4o", today, 3],
    ]
    assert sum(Decimal(row["usd"]) for row in rows) == work.provider.bill.usd
    written = csv.DictReader(cli("spend", "--by", "name,tenant,model,day", "--csv").out.splitlines())
    assert list(written) == [{key: str(value) for key, value in row.items()} for row in rows]
    assert [line.split() for line in cli("spend", "--limit", 1).out.splitlines()[1:3]] == [
        ["acme", "4", "4,000", "0", "400", "0.014"],
        ["total", "6", "6,000", "0", "600", "0.021"],
    ]
    assert cli.json("spend", "--tenant", "acme", "--name", "sales", "--since", "1d")[0]["usd"] == "0.0035"
    assert cli.json("spend", "--until", "2020-01-01") == []


def test_an_estimate_is_marked_until_it_is_corrected(cli, work):
    work(tenant="acme")
    guess = leave_a_stream(work.provider, tenant="acme").usage.usd
    leave_a_stream(work.provider, tenant="globex")
    [row] = cli.json("spend", "--tenant", "acme")
    assert (row["estimated_calls"], Decimal(row["estimated_usd"])) == (1, guess)
    assert "~" in cli("spend").out and "2 unconfirmed charges" in cli("tenants", "unconfirmed").out

    assert cli.json("tenants", "correct-all", "0.01", "--since", "1h", "--tenant", "acme")["corrected"] == 1

    [row] = cli.json("spend", "--tenant", "acme")
    assert (row["usd"], row["estimated_usd"], cli.json("tenants")[0]["spent"]["usd"]) == (
        "0.0135",
        "0",
        "0.0135",
    )
    assert [charge["tenant"] for charge in cli.json("tenants", "unconfirmed")] == ["globex"]
    assert "no unconfirmed" in cli.refuses("tenants", "correct-all", "0", "--since", "1h", "--tenant", "acme")


def test_a_tenants_name_is_never_a_formula(cli, work):
    written = {"=1+1": "'=1+1", " @SUM(A1)": "' @SUM(A1)", "-2": "'-2", "a;+1": "a;'+1", "\t=1": "\\t=1"}
    written |= {'b,"=1"\n': 'b,"=1"\\n', "anne-marie@shop": "anne-marie@shop"}
    for name in written:
        work(tenant=name)
    assert {row[0] for row in csv.reader(cli("spend", "--csv").out.splitlines()[1:])} == {*written.values()}
    assert {row["tenant"] for row in cli.json("spend")} == {*written}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--by colour", "tenant, model, day, name"),
        ("--by day,day", "named once"),
        ("--since 3h", "whole days"),
        ("--since 2027-01-02 --until 2027-01-02", "not before"),
        ("--csv --json", "not both"),
    ],
)
def test_a_question_that_spend_cannot_answer_is_refused(cli, work, options, cause):
    work()
    assert cause in cli.refuses("spend", *options.split())


def test_tenants_json_is_what_python_gets(cli, work, capsys):
    work(tenant='é"\n', tenant_usd=3, caps=[Cap("chat", period=None)])
    leave_a_stream(work.provider, tenant="acme")
    open_store().set_cap("acme", 7), open_store().freeze("idle", "unpaid")
    emit(open_store().tenants())
    assert json.loads(capsys.readouterr().out) == cli.json("tenants")


def test_cached_tokens_are_counted_apart(cli, work):
    work.provider.script, work.provider.caching = ["Yes."], True
    client = openai.OpenAI(base_url=work.provider.base_url, api_key="unused")
    ask = {"model": "gpt-5", "messages": [{"role": "user", "content": "A long manual. " * 2000}]}
    replies = Budget().run(lambda: [client.chat.completions.create(**ask) for _ in range(3)]).value
    [row] = cli.json("spend")
    assert row["cached_tokens"] == sum(each.usage.prompt_tokens_details.cached_tokens for each in replies) > 0
    assert Decimal(row["usd"]) == work.provider.bill.usd
