import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openai
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loopbound import Budget, Outcome, Stop, Usage, suggest


def outcome(calls, name="", status="complete", bound=None, usd="0.01"):
    usage = Usage(model_calls=calls, tokens=calls * 1000, seconds=calls / 2, usd=calls * Decimal(usd))
    return Outcome(status=status, run_id="r", name=name, usage=usage, stop=bound and Stop(bound=bound))


def test_suggest_proposes_three_times_the_p95():
    proposal = suggest(outcome(calls) for calls in range(100, 0, -1)).names[""]

    assert dict(proposal.used["model_calls"]) == {"median": 50, "p95": 95, "p99": 99, "max": 100}
    assert proposal.limits == {"model_calls": 285, "tokens": 285_000, "seconds": 143, "usd": Decimal("2.85")}
    assert proposal.warnings == ()


def test_a_proposal_is_never_below_the_p99():
    assert suggest([outcome(2)] * 97 + [outcome(40)] * 3).names[""].limits["model_calls"] == 40


def test_suggest_warns_of_few_runs_and_counts_those_that_a_limit_cut_short():
    runs = [outcome(2)] * 16 + [outcome(10, status="incomplete", bound="model_calls")] * 2
    runs += [outcome(3, status="incomplete", bound="killed"), outcome(99, status="cancelled", bound="killed")]

    proposal = suggest(runs).names[""]

    assert (proposal.runs, proposal.cut_short) == (19, 2)
    assert "Only 19 runs" in proposal.warnings[0] and "2 of 19 runs" in proposal.warnings[1]
    assert "Only" not in str(suggest([*runs, outcome(2)]).names[""].warnings)
    assert "token_counter" in suggest([outcome(1)] * 20).names[""].warnings[0]


def test_limits_from_tiny_runs_still_let_such_a_run_through(provider):
    client = openai.OpenAI()

    def agent():
        return [client.responses.create(model="gpt-5-mini", input=f"Sort ticket {n}.") for n in range(2)]

    limits = suggest([Budget().run(agent)]).names[""].limits
    assert Budget(tokens=limits["tokens"], usd=limits["usd"]).run(agent).status == "complete"


def test_what_no_run_used_is_not_limited_to_zero_or_to_another_names_figure(tmp_path):
    path = tmp_path / "budgets.toml"
    path.write_text(suggest([outcome(2, "local", usd="0"), outcome(4, "paid")]).toml())

    assert "usd" not in Budget.from_file(path, "local").model_fields_set
    assert Budget.from_file(path, "paid").usd == Budget.from_file(path).usd == Decimal("0.12")


@example('a"\\.b\n]\U000e0001\x7f😀', "1E-12")
@example("default", "12345.678")
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), st.just("0.000001"))
def test_the_proposed_file_loads_whatever_the_name(tmp_path_factory, name, usd):
    path = tmp_path_factory.getbasetemp() / "proposed.toml"
    suggestion = suggest([outcome(3, name, usd=usd), outcome(5)])
    path.write_text(suggestion.toml(), encoding="utf-8")

    assert Budget.from_file(path, name).model_dump() == {"name": name, **suggestion.names[name].limits}
    assert Budget.from_file(path).model_calls == 15


def test_suggest_refuses_what_it_cannot_measure():
    with pytest.raises(ValueError, match="no finished runs"):
        suggest([])
    with pytest.raises(TypeError, match="found a dict"):
        suggest([{}])


def test_under_the_suggested_file_healthy_runs_finish_and_a_runaway_is_stopped(cli, work):
    outcomes = [work(calls, name="support") for calls in (2, 2, 3)]
    work(7, name="other")

    printed = cli("suggest", "--name", "support", "--output", "budgets.toml").out

    assert "Only 3 runs" in printed and printed.splitlines()[1].split()[-6:] == ["2", "3", "3", "3", "9", "0"]
    proposed = Budget.from_file("budgets.toml", "support")
    assert proposed.usd == suggest(outcomes).names["support"].limits["usd"] == Decimal("0.0315")
    budget = Budget(**proposed.model_dump(exclude={"seconds"}))
    assert work(3, budget=budget).status == "complete"
    work.provider.reset()
    assert work(50, budget=budget).status == "incomplete" and work.provider.bill.calls <= 9


def failures(cli, *options):
    status, findings = cli("check", *options).status, cli("check", *options, "--json").out
    found = [(f["name"], f["test"]) for f in json.loads(findings)["findings"] if f["passed"] is False]
    assert status == (1 if found else 0)
    return found


def test_check_passes_at_each_default_and_fails_just_beyond_it(cli, work):
    dear = {"prices": {"gpt-4o": {"input": 1000, "output": 0}}}
    work(20, name="calls")
    work(name="cost", **dear)
    for _ in range(19):
        work(0, name="stops")
    work(name="stops", model_calls=0)
    assert failures(cli) == []

    work(21, name="calls")
    work(2, name="cost", **dear)
    work(name="stops", model_calls=0)

    assert failures(cli) == [("calls", "p99_calls"), ("cost", "p99_usd"), ("stops", "bound_rate")]
    assert failures(cli, "--max-p99-calls", 21, "--max-p99-usd", "$2", "--max-bound-rate", "none") == []


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_check_notices_drift_from_the_window_before(cli, work, before, after):
    work(before), work(before)
    split = datetime.now(UTC)
    work(after), work(after)
    window = "--since", split.isoformat(), "--until", (split + timedelta(hours=1)).isoformat()

    assert [test for _, test in failures(cli, *window, "--min-runs", 2)] == [
        *("drift_model_calls", "drift_tokens", "drift_usd")
    ]
    assert failures(cli, *window, "--min-runs", 2, "--max-drift", "100%") == []
    assert failures(cli, *window) == [] and "skipped" in cli("check", *window).out


def test_suggest_says_how_many_past_runs_each_limit_would_have_stopped():
    calls = [2] * 199 + [40]
    outcomes = [Outcome(status="complete", run_id="r", usage=Usage(model_calls=each)) for each in calls]
    proposal = suggest(outcomes).names[""]
    assert (proposal.limits["model_calls"], proposal.would_stop["model_calls"]) == (6, 1)
    assert "each limit would have stopped: model_calls 1," in suggest(outcomes).toml()
