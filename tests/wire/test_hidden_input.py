"""Files, stored histories and hosted tools: input that a request does not show."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopbound import Budget
from loopbound.testing import Reply
from tests.wire.sdks import APIS, Caller, user

FILE = [{"type": "input_file", "file_id": "file_1"}]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture
def openai(provider):
    with APIS["responses"]().client(provider.url, False) as client:
        yield client


def fan_out(budget, ask, calls):
    def work():
        with ThreadPoolExecutor(calls) as pool:
            return list(pool.map(ask, range(calls)))

    return budget.run(work)


def asking(openai, **fields):
    def ask(number):
        question = [user(f"Question {number}."), *fields.get("turns", ())]
        more = {name: value for name, value in fields.items() if name != "turns"}
        return openai.responses.create(model="gpt-4o", input=question, max_output_tokens=200, **more)

    return ask


@pytest.mark.parametrize("was_seen", [True, False], ids=["seen by this process", "counted"])
def test_calls_on_a_stored_history_keep_within_the_bound(provider, openai, was_seen):
    def begin():
        return openai.responses.create(model="gpt-4o", input="word " * 90_000)  # $0.28 to read

    earlier = Budget().run(begin).value if was_seen else begin()
    provider.script, before = Reply("Yes.", delay=0.05), provider.bill.usd

    outcome = fan_out(Budget(usd=0.60), asking(openai, previous_response_id=earlier.id), 6)

    assert 0.56 < provider.bill.usd - before <= 0.60
    assert (outcome.stop.bound, outcome.hard) == ("usd", True)


def test_a_history_that_this_process_has_seen_needs_no_count(provider, openai):
    def chat():
        last = None
        for turn in range(5):
            last = openai.responses.create(
                model="gpt-5.2", input=f"Turn {turn}", previous_response_id=last
            ).id

    provider.script = lambda request: f"Answer {request.number}."

    outcome = Budget(usd=2).run(chat)

    assert (outcome.status, outcome.hard, provider.other_requests) == ("complete", True, [])


@pytest.mark.parametrize("was_seen", [True, False])
def test_reasoning_that_the_server_keeps_is_held_as_its_reply_reported_it(provider, openai, was_seen):
    thought = {"type": "reasoning", "id": f"rs_{was_seen}", "summary": []}
    first = {"id": "resp_1", "output": [thought], "usage": {"input_tokens": 10, "output_tokens": 30_000}}
    provider.script = [Reply(raw=json.dumps(first)), Reply("Done.", input_tokens=30_020)]
    provider.counting = False
    Budget().run(lambda: openai.responses.create(model="gpt-4o", input="Think."))
    ask = asking(openai, turns=[thought if was_seen else thought | {"id": "rs_other"}])

    roomy, tight = (Budget(input_tokens=tokens).run(lambda: ask(1)) for tokens in (40_000, 30_000))

    assert (roomy.status, roomy.hard) == ("complete", was_seen)
    assert tight.usage.model_calls == (0 if was_seen else 1)


def test_files_go_side_by_side_where_their_context_windows_fit(provider, openai):
    provider.script = Reply("Read.", input_tokens=120_000, delay=0.5)

    outcome = fan_out(Budget(usd=5), asking(openai, turns=[user(FILE)]), 4)

    assert (outcome.status, outcome.hard, provider.other_requests) == ("complete", True, [])
    assert provider.peak_concurrency == 4


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_file_is_counted_where_its_context_window_does_not_fit(provider, api):
    file = FILE if api == "responses" else [{"type": "file", "file": {"file_id": "file_1"}}]

    outcome = Caller(api).run(Budget(tokens=120_000), provider.url, question=file)

    assert (outcome.status, outcome.hard) == ("complete", True)
    assert [each.body["input"][0]["content"][-1] for each in provider.other_requests] == FILE


@pytest.mark.parametrize(
    "fields", [{"turns": [user(FILE)]}, {"tools": [{"type": "web_search"}]}], ids=["no count", "hosted tool"]
)
def test_calls_with_no_bound_go_one_at_a_time_so_that_only_one_passes_it(provider, openai, fields):
    provider.script, provider.counting = Reply("Read.", input_tokens=48_000, delay=0.05), False  # $0.12

    outcome = fan_out(Budget(usd=0.30), asking(openai, **fields), 6)

    assert (provider.peak_concurrency, provider.bill.calls) == (1, 3)
    assert (outcome.stop.bound, outcome.hard) == ("usd", False)


def test_hosted_tools_go_side_by_side_under_a_roomy_budget(provider, openai):
    provider.script = Reply("Found.", delay=0.5)

    outcome = fan_out(Budget(usd=5), asking(openai, tools=[{"type": "web_search"}]), 4)

    assert (outcome.status, outcome.hard, provider.peak_concurrency) == ("complete", False, 4)


@pytest.mark.parametrize(
    ("api", "fields", "is_bounded"),
    [
        ("anthropic", {"tools": [SEARCH | {"max_uses": 3}]}, True),
        ("anthropic", {"tools": [SEARCH]}, False),
        ("anthropic", {"tools": [{"type": "tool_search_tool_bm25_20251119", "name": "find"}]}, True),
        ("anthropic", {"tools": [{"type": "code_execution_20260120", "name": "run"}]}, False),
        ("responses", {"tools": [{"type": "web_search"}], "max_tool_calls": 3}, True),
        ("responses", {"tools": [{"type": "image_generation"}], "max_tool_calls": 3}, False),
    ],
)
def test_a_hosted_tool_is_held_by_its_limit_on_uses(provider, api, fields, is_bounded):
    provider.script = Reply("Found.", input_tokens=700_000)  # several passes over a full window
    model = "claude-haiku-4-5" if api == "anthropic" else "gpt-5-mini"

    roomy, tight = (
        Caller(api).run(Budget(usd=usd), provider.url, model=model, extra_body=fields) for usd in (10, 0.5)
    )

    assert (roomy.status, roomy.hard, tight.hard) == ("complete", is_bounded, False)


def test_a_hosted_team_is_never_run_twice(provider):
    provider.script = Reply("Reviewed.", output_tokens=50_000)

    outcome = Caller("responses").run(
        Budget(usd=2), provider.url, extra_body={"multi_agent": {"enabled": True}}
    )

    assert (outcome.status, outcome.hard, provider.bill.calls) == ("complete", False, 1)
