import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import anthropic
import pytest

from loopbound import Budget, ToolRule
from loopbound.reports.cycles import Cycle, longest_cycle

COMMAND = [sys.executable, "-m", "loopbound"]
ODD = "[bold]x[/] [/nope] :smile: \x1b[2J\x1b]0;title\x07\x9b\r\n\u202eabc\u2028 <b>é"
READERS = [
    *(["runs"], ["show", "x"], ["stop", "x"], ["approvals"], ["approve", "x"], ["deny", "x"], ["tenants"]),
    *(["tenants", "cap", "a", "1"], ["tenants", "clear-cap", "a"], ["tenants", "freeze", "a"]),
    *(["tenants", "unfreeze", "a"], ["tenants", "unconfirmed"], ["tenants", "correct", "x", "1"]),
    *(
        ["prune", "--before", "1d"],
        ["suggest", "--output", "b.toml"],
        *(["check"], ["spend"], ["watch"], ["tenants", "correct-all", "1", "--since", "1d"]),
        ["report", "--html", "r.html"],
    ),
]


def test_runs_are_listed_newest_first_and_filtered(cli, work):
    work(name="support", tenant="acme", run_id="first")
    between = datetime.now(timezone(timedelta(hours=5)))
    work(5, name="research", tenant="globex", model_calls=2, run_id="second")

    def ids(*filters):
        return [run["run_id"] for run in cli.json("runs", *filters)]

    assert ids() == ids("--since", "1h") == ["second", "first"]
    assert (
        ids("--name", "support")
        == ids("--tenant", "acme")
        == ids("--until", between.isoformat())
        == ["first"]
    )
    assert ids("--status", "incomplete") == ids("--limit", 1) == ["second"]
    assert ids("--since", f"{between.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}") == ["second"]
    assert ids("--until", "1h") == []
    row = cli("runs").out.splitlines()[1].split()
    assert row[3:10] == ["research", "globex", "incomplete", "model_calls", "2", "2,200", "$0.007"]
    assert "Raise --limit" in cli("runs", "--limit", 1).out
    assert sum(Decimal(run["usage"]["usd"]) for run in cli.json("runs")) == work.provider.bill.usd


def test_nested_runs_are_listed_only_when_asked_for(cli, work):
    Budget().run(lambda: work(run_id="inner"), run_id="outer")

    assert [run["run_id"] for run in cli.json("runs")] == ["outer"]
    assert [run["run_id"] for run in cli.json("runs", "--nested")] == ["inner", "outer"]
    assert cli.json("show", "outer")["spend_by"]["model"]["gpt-4o"]["usd"] == "0.0035"


def test_show_says_who_spent_what_and_what_was_repeated(cli, work):
    work.provider.script = ["Searching."]
    tools = {"search": ToolRule(usd="0.01")}
    outcome = work(20, tool="search", arguments=lambda n: min(n, 2), tools=tools)
    listed = cli("runs").out.splitlines()[1].split()[0]

    shown = cli.json("show", listed)

    assert len(listed) < len(outcome.run_id) and shown["run"]["run_id"] == outcome.run_id
    assert shown["run"]["stop"]["bound"] == "repeats"
    assert Decimal(shown["spend_by"]["label"]["plan"]["usd"]) == work.provider.bill.usd
    assert shown["spend_by"]["model"]["gpt-4o"]["model_calls"] == work.provider.bill.calls
    assert shown["spend_by"]["tool"]["search"]["usd"] == shown["spend_by"]["label"]["act"]["usd"] == "0.05"
    cycle = ["model gpt-4o in plan", "tool search in act"]
    assert shown["patterns"][0] == {"first_step": 5, "steps": cycle, "times": 3, "same_arguments": True}
    assert "3 times from step 5, with the same arguments:\n  " + " -> ".join(cycle) in cli("show", listed).out
    assert f"last 2 of {len(shown['steps'])} steps" in cli("show", listed, "--limit", 2).out


def test_a_run_that_wanders_is_not_said_to_repeat_its_arguments(cli, work):
    work(4, tool="search", run_id="wanders")
    work(2, tool="search", run_id="short")

    assert [(p["times"], p["same_arguments"]) for p in cli.json("show", "wanders")["patterns"]] == [
        (4, False)
    ]
    assert cli.json("show", "short")["patterns"] == []


def test_only_a_run_in_trouble_is_said_to_go_round(cli, work):
    work(4, tool="search", run_id="healthy")
    work(4, tool="poll", arguments=lambda n: 1, repeats=None, run_id="polls")
    work(9, tool="search", model_calls=4, run_id="stopped")

    assert "times from step" not in cli("show", "healthy").out + cli("show", "polls").out
    assert "Took this path 4 times from step 1" in cli("show", "stopped").out


@pytest.mark.parametrize(
    ("items", "cycle"),
    [("", None), ("abab", None), ("aaaaaa", Cycle(0, 1, 6)), ("xxxabcabcabcay", Cycle(3, 3, 3))],
)
def test_the_cycle_that_covers_most_is_found(items, cycle):
    assert longest_cycle(items) == cycle


def test_only_a_generated_id_can_be_shortened_and_only_if_that_is_unambiguous(cli, work):
    for run_id in ("12345678-order", "a" * 31 + "0", "a" * 31 + "1"):
        work(run_id=run_id)

    assert "no run" in cli.refuses("stop", "12345678")
    assert "several runs" in cli.refuses("stop", "a" * 10)


def test_users_text_stays_text_in_the_terminal_and_exact_in_json(cli, work):
    names = dict.fromkeys(("name", "tenant", "task", "label", "tool"), ODD)
    work(4, **names, run_id=ODD, record_arguments=True, arguments=lambda n: ODD)
    work(**names, run_id="asks", record_arguments=True, tools={ODD: ToolRule(approve=True)})

    for command in (
        *(["runs"], ["show", ODD], ["approvals"], ["suggest"], ["check"], ["show", ODD + "?"], [ODD]),
        *(["tenants", "freeze", ODD, "--reason", ODD], ["tenants"], ["spend"], ["spend", "--csv"]),
    ):
        _, out, err = cli(*command)
        assert "[bold]x[/] [/nope] :smile: \\x1b[2J" in out + err, command
        assert (out + err).replace("\n", "").isprintable(), command
    out = cli("show", ODD, "--json").out
    assert out.replace("\n", "").isprintable() and out.isascii()
    assert {json.loads(out)["run"][field] for field in ("run_id", "name", "tenant", "task")} == {ODD}


@pytest.mark.parametrize("columns", [20, 80, 120, 300])
def test_a_terminal_of_any_width_gets_whole_figures_and_no_code_but_our_colours(
    cli, work, monkeypatch, columns
):
    work(task=ODD, tenant=ODD[:20], run_id="an-id-that-must-be-copied-whole")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))

    out = cli("runs").out

    assert {"an-id-that-must-be-copied-whole", "1,100", "$0.0035"} <= set(out.split()) and "\x1b[1m" in out
    assert re.sub(r"\x1b\[\d+m|\n", "", out).isprintable()


@pytest.mark.parametrize("command", READERS, ids=" ".join)
def test_a_store_that_does_not_exist_is_not_created(cli, tmp_path, command):
    assert "store.db" in cli.refuses(*command)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("wtch", "Did you mean 'watch'"),
        ("runs --bogus", "--bogus"),
        ("runs --limit 0", "--limit"),
        ("runs --status done", "incomplete"),
        ("runs --since 30", "24h"),
        ("runs --since 01/02/2027", "2027-01-31"),
        ("runs --since 99999999999d", "24h"),
        ("runs --since 1h --until 2h", "not before"),
        ("runs --store memory", "own process"),
        ("runs --store store.db", "sqlite:///"),
        ("runs --store postgresql://me:hun@ter2@127.0.0.1/db", "Percent-encode"),
        ("runs postgresql://me:hunter2@127.0.0.1:1/db", "postgresql://***"),
        ("show postgresql://127.0.0.1:1/db?password=hun\\ter2", "postgresql://***"),
        ("runs --since=postgresql://me:hunter2@127.0.0.1:1/db", "--since"),
        ("show", "RUN"),
        ("show nope", "'nope'"),
        ("prune", "--before"),
        ("prune --before 2999-01-01", "future"),
        ("tenants cap acme 0,50", "point"),
        ("tenants cap acme 99999999999", "usd"),
        ("tenants --store sqlite:///other.db freeze acme", "after `tenants freeze`"),
        ("tenants unfreeze acme", "not frozen"),
        ("tenants clear-cap acme", "no cap"),
        ("tenants correct nope 1", "'nope'"),
        ("approve done", "not waiting"),
        ("approve done --grant calls=1", "model_calls"),
        ("stop done", "already ended as complete"),
        ("suggest --name nope", "no finished runs"),
        ("suggest --factor nan", "factor"),
        ("suggest --output store.db", "exists"),
        ("check --name nope", "no finished runs"),
        ("check --max-bound-rate 5", "5%"),
        ("check --since 2999-01-01", "future"),
        ("report", "--html"),
        ("report --html nowhere/r.html", "nowhere"),
        ("report --html store.db", "not a web page"),
        ("drill", "COMMAND"),
        ("drill -- ./no-such-program", "no-such-program"),
        ("drill --only nope -- true", "never_finishes"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_cause(cli, command, cause):
    Budget().run(lambda: None, run_id="done", tenant="acme")

    line = cli.refuses(*command.split())

    assert cause in line and "ter2" not in line


def test_with_no_store_named_the_command_says_how_to_name_one(cli, monkeypatch):
    monkeypatch.delenv("LOOPBOUND_STORE")

    assert "--store" in cli.refuses("runs")
    assert "drill" in cli().out and cli("--version").out.startswith("loopbound 0")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_gets_one_line_and_no_traceback(work, unbuffered):
    work()
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered}

    done = subprocess.run([*COMMAND, "runs"], stdout=writer, stderr=subprocess.PIPE, text=True, env=env)

    os.close(writer)
    assert (done.returncode, done.stderr.count("\n")) == (141, 1) and "closed" in done.stderr


def test_a_terminal_that_knows_only_ascii_still_gets_the_table(work):
    work(task="注文")

    done = subprocess.run(
        [*COMMAND, "runs"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )

    assert done.returncode == 0 and rb"\u6ce8\u6587" in done.stdout


def test_counting_a_long_prompt_is_not_shown_as_a_wait(cli, work):
    client = anthropic.Anthropic(base_url=work.provider.url, api_key="unused")
    ask = {"model": "claude-opus-5", "messages": [{"role": "user", "content": "A long manual. " * 7000}]}
    Budget(usd=0.4).run(lambda: client.messages.create(**ask, max_tokens=200), run_id="counted")

    assert [request.api for request in work.provider.other_requests] == ["count_tokens"]
    assert [step["waited_for_room"] for step in cli.json("show", "counted")["steps"]] == [0]
