"""Loops and healthy runs through the real SDKs, judged by the provider's bill."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from loopbound import Budget, Repeats, ToolRule, bounded_tool, testing
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import Tool, chat, claude, responses

every_api = pytest.mark.parametrize("agent", [chat, responses, claude])
wrapped_or_not = pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "unwrapped"])


def ask(name="search", query="it", times=1):
    return Reply(calls=[ToolCall(name, {"query": query})] * times)


def complete(client, messages):
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content


@every_api
@wrapped_or_not
@pytest.mark.parametrize("limit", [2, 3])
def test_a_model_that_repeats_one_call_is_stopped_early(provider, agent, wrapped, limit):
    provider.script = testing.repeats()
    tool = Tool(wrapped=wrapped)
    outcome = Budget(model_calls=50, repeats=Repeats(limit=limit)).run(lambda: agent(tool.offer))
    assert provider.bill.calls == limit + 1
    assert tool.runs == (limit if wrapped else limit + 1)
    assert (outcome.status, outcome.stop.bound) == ("incomplete", "repeats")
    assert f"'search' was asked for {limit + 1} times" in outcome.stop.detail


@every_api
def test_a_call_that_is_rejected_before_the_tool_is_still_a_loop(provider, agent):
    provider.script = [Reply(calls=[ToolCall("search", {"wrong": 1})])]
    tool = Tool(wrapped=False)
    outcome = Budget(model_calls=50).run(lambda: agent(tool.offer))
    assert (provider.bill.calls, tool.runs, outcome.stop.bound) == (4, 0, "repeats")


@pytest.mark.parametrize(
    ("script", "repeats", "calls", "bound"),
    [
        (['{"age": "old"}'], Repeats(limit=3), 4, "repeats"),
        (['{"age": "old"}'], Repeats(limit=2), 3, "repeats"),
        (['{"age": "old"}'], None, 10, "model_calls"),
        (testing.never_parses(), Repeats(limit=2), 10, "model_calls"),
    ],
)
def test_invalid_output_is_sent_back_with_feedback(provider, script, repeats, calls, bound):
    provider.script = script

    def extract():
        messages = [{"role": "user", "content": "Extract the age."}]
        with openai.OpenAI() as client:
            while True:
                messages.append({"role": "assistant", "content": complete(client, messages)})
                messages.append(
                    {"role": "user", "content": f"Attempt {len(messages)}: age must be a number."}
                )

    outcome = Budget(model_calls=10, repeats=repeats).run(extract)
    assert (provider.bill.calls, outcome.stop.bound) == (calls, bound)


@every_api
@wrapped_or_not
@pytest.mark.parametrize(("volatile", "calls", "bound"), [(["ms"], 4, "repeats"), ([], 8, "model_calls")])
def test_a_changing_duration_hides_a_loop_until_declared(provider, agent, wrapped, volatile, calls, bound):
    provider.script = testing.repeats()
    tool = Tool(lambda n: {"hits": [], "timing": [{"ms": n}]}, wrapped=wrapped)
    outcome = Budget(model_calls=8, repeats=Repeats(volatile=volatile)).run(lambda: agent(tool.offer))
    assert (provider.bill.calls, outcome.stop.bound) == (calls, bound)
    if volatile and wrapped:
        assert tool.runs == 3


def test_new_arguments_each_time_meet_the_tools_cap_and_are_no_loop(provider):
    provider.script = testing.never_finishes()
    tool = Tool()
    outcome = Budget(tools={"search": ToolRule(calls=10)}).run(lambda: chat(tool.offer))
    assert (tool.runs, outcome.stop.bound) == (10, "tools")


@wrapped_or_not
def test_one_error_for_every_new_attempt_is_a_loop(provider, wrapped):
    provider.script = testing.never_finishes()
    tool = Tool(lambda n: {"error": "no such index"}, wrapped=wrapped)
    outcome = Budget().run(lambda: chat(tool.offer))
    assert (provider.bill.calls, tool.runs) == (12, 12)
    assert "'search' gave the same error 12 times" in outcome.stop.detail


@wrapped_or_not
@pytest.mark.parametrize(("cap", "status", "runs"), [(25, "complete", 9), (6, "incomplete", 6)])
def test_a_polling_tool_may_wait_but_only_within_the_cap(provider, wrapped, cap, status, runs):
    provider.script = lambda request: "Ready." if '"done"' in request.tool_results else ask("status")
    tool = Tool(lambda n: "pending" if n <= 8 else "done", "status", wrapped)
    budget = Budget(model_calls=cap, tools={"status": ToolRule(polling=True)})
    outcome = budget.run(lambda: chat(tool.offer))
    assert (outcome.status, tool.runs, provider.bill.calls) == (status, runs, min(cap, 10))


@wrapped_or_not
def test_three_tools_over_twenty_files_are_no_loop(provider, wrapped):
    names = ["read", "edit", "test"]
    provider.script = [*(ask(name, f"file{n}.py") for n in range(20) for name in names), "Done."]
    tools = [Tool(lambda n: "ok", name, wrapped) for name in names]
    offer = {name: fn for tool in tools for name, fn in tool.offer.items()}
    assert Budget(model_calls=100).run(lambda: chat(offer)).status == "complete"
    assert sum(tool.runs for tool in tools) == 60


@every_api
@wrapped_or_not
def test_paging_with_the_same_arguments_is_no_loop(provider, agent, wrapped):
    provider.script = [ask()] * 8 + ["Done."]
    tool = Tool(lambda n: f"page {n}", wrapped=wrapped)
    assert Budget(repeats=Repeats(limit=2)).run(lambda: agent(tool.offer)).status == "complete"
    assert tool.runs == 8


@every_api
@wrapped_or_not
def test_identical_calls_in_one_batch_are_no_loop(provider, agent, wrapped):
    provider.script = [ask(times=12), "Done."]
    tool = Tool(wrapped=wrapped)
    assert Budget(repeats=Repeats(limit=1)).run(lambda: agent(tool.offer)).status == "complete"
    assert tool.runs == 12


def test_one_label_for_many_documents_is_no_loop(provider):
    provider.script = ["spam"]
    with openai.OpenAI() as client, Budget().start():
        for n in range(12):
            complete(
                client, [{"role": "system", "content": "Label it."}, {"role": "user", "content": f"{n}"}]
            )
    assert provider.bill.calls == 12


def test_sub_agents_that_look_up_the_same_thing_are_no_loop(provider):
    provider.script = lambda request: "Done." if request.tool_turns else ask()
    tool = Tool()
    outcome = Budget().run(lambda: [chat(tool.offer, f"Document {n}") for n in range(8)])
    assert (outcome.status, provider.bill.calls) == ("complete", 16)


def test_a_fan_out_of_identical_agents_is_no_loop(provider):
    provider.script = lambda r: Reply("Done." * r.tool_turns, () if r.tool_turns else ask().calls, delay=0.2)
    tool = Tool()
    with Budget().start() as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: chat(tool.offer), range(8)))
    assert (run.outcome.status, provider.bill.calls) == ("complete", 16)


def test_a_batch_of_identical_sub_agents_run_one_by_one_is_no_loop(provider):
    def script(request):
        return (
            "Done."
            if request.tool_turns
            else ask(request.tools[0], times=6 if "hire" in request.tools else 1)
        )

    provider.script = script
    tool = Tool()
    hire = bounded_tool(lambda query: chat(tool.offer, query), name="hire")
    outcome = Budget().run(lambda: chat({"hire": hire}))
    assert (outcome.status, tool.runs, provider.bill.calls) == ("complete", 6, 14)


def test_retries_after_429_are_no_loop(provider):
    busy = Reply(status=429, headers={"retry-after-ms": "1"})
    provider.script = [ask(), busy, busy, ask(), busy, busy, "Done."]
    assert Budget(repeats=Repeats(limit=2)).run(lambda: chat(Tool().offer)).status == "complete"
    assert provider.bill.calls == 7


def test_two_agents_that_keep_thanking_each_other_are_stopped(provider):
    provider.script = lambda request: f"Thank you, says {request.messages[0].text}."

    def talk():
        said = [{"role": "user", "content": "Begin."}]
        with openai.OpenAI() as client:
            while True:
                for name in ("writer", "critic"):
                    text = complete(client, [{"role": "system", "content": name}, *said])
                    said.append({"role": "user", "content": text})

    outcome = Budget().run(talk)
    assert provider.bill.calls == 6
    assert "cycle of 2 steps" in outcome.stop.detail


def noticed(request):
    return sum(message.role == "user" and bool(message.text) for message in request.messages) > 1


@every_api
@wrapped_or_not
def test_a_model_that_heeds_the_notice_finishes(provider, agent, wrapped):
    provider.script = lambda request: "I give up." if noticed(request) else ask()
    outcome = Budget(repeats=Repeats(notice=True)).run(lambda: agent(Tool(wrapped=wrapped).offer))
    assert (outcome.status, outcome.value, provider.bill.calls) == ("complete", "I give up.", 5)
    assert "search" in provider.requests[-1].messages[-1].text


@wrapped_or_not
def test_a_model_that_ignores_the_notice_gets_no_second_one(provider, wrapped):
    provider.script = testing.repeats()
    outcome = Budget(repeats=Repeats(notice=True)).run(lambda: chat(Tool(wrapped=wrapped).offer))
    assert outcome.stop.bound == "repeats"
    assert [noticed(request) for request in provider.requests] == [False] * 4 + [True]


def test_key_order_and_spacing_do_not_hide_a_loop(provider):
    def script(request):
        pairs = [("query", "it"), ("limit", 5)][:: (-1) ** request.number]
        return Reply(calls=[ToolCall("search", json.dumps(dict(pairs), indent=request.number))])

    provider.script = script
    assert Budget().run(lambda: chat(Tool(wrapped=False).offer)).stop.bound == "repeats"
    assert provider.bill.calls == 4
