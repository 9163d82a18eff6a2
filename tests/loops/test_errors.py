"""One error for ever new attempts, and the healthy runs that look like it."""

import json

import openai
import pytest

from loopbound import Budget, testing
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import SCHEMA, Tool, chat, claude, play, responses

TOOLS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]


def answering(answer):
    """An agent with no governed tool, on an API with no error flag."""
    messages = [{"role": "user", "content": "Find it."}]
    with openai.OpenAI() as client:
        while True:
            reply = client.chat.completions.create(model="gpt-5-mini", messages=messages, tools=TOOLS)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            call = message.tool_calls[0]
            messages += [message, {"role": "tool", "tool_call_id": call.id, "content": answer(call.function)}]


def calling(name, times=100):
    return [*(Reply(calls=[ToolCall(name(n), {"query": f"row {n}"})]) for n in range(times)), "Done."]


@pytest.mark.parametrize("name", [lambda n: "ledger", lambda n: f"ledger_{n}"], ids=["one name", "many"])
@pytest.mark.parametrize("answer", ["There is no {}.", "Unknown tool."])
def test_a_tool_that_does_not_exist_is_an_error_with_no_flag(provider, name, answer):
    provider.script = calling(name)
    outcome = Budget(model_calls=100).run(lambda: answering(lambda call: answer.format(call.name)))
    assert (provider.bill.calls, outcome.stop.bound) == (6, "repeats")


@pytest.mark.parametrize(
    ("name", "answer"),
    [("search", "The search tool saved it."), ("built_in", "ok"), ("search", "Error rate: 0%")],
)
def test_sixty_rows_with_one_answer_are_no_error(provider, name, answer):
    provider.script = calling(lambda n: name, 60)
    assert Budget(model_calls=100).run(lambda: answering(lambda call: answer)).value == "Done."


def test_a_tool_that_is_withdrawn_once_it_has_run_did_exist(provider):
    provider.script = calling(lambda n: f"stage_{n}", 10)
    client = openai.OpenAI(api_key="unused", base_url=provider.base_url)

    def pipeline():
        messages = [{"role": "user", "content": "Go through the stages."}]
        for stage in range(20):
            tools = [{"type": "function", "function": {"name": f"stage_{stage}"}}]
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            [call] = message.tool_calls
            result = {"role": "tool", "tool_call_id": call.id, "content": f"stage_{stage} is finished."}
            messages += [message, result]
        return None

    assert Budget(model_calls=100).run(pipeline).value == "Done."


@pytest.mark.parametrize("opening", ["Error:", "KeyError:", "Error invoking search with"])
def test_an_error_in_plain_text_that_echoes_its_argument_is_a_loop(provider, opening):
    provider.script = calling(lambda n: "search")
    outcome = Budget(model_calls=100).run(lambda: answering(lambda call: f"{opening} {call.arguments}"))
    assert (provider.bill.calls, outcome.stop.bound) == (12, "repeats")


@pytest.mark.parametrize("agent", [chat, responses, claude])
@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "unwrapped"])
def test_an_error_that_only_echoes_its_argument_is_a_loop(provider, agent, wrapped):
    provider.script = testing.never_finishes()
    tool = Tool(lambda n: {"error": f"no table named 'item {n}'"}, wrapped=wrapped)
    outcome = Budget(model_calls=100).run(lambda: agent(tool.offer))
    assert (provider.bill.calls, outcome.stop.bound) == (12, "repeats")


def test_an_echoed_number_is_left_out_too():
    _, ran = play([[("get", {"id": n}, LookupError(f"no order {n}"))] for n in range(250, 280)])
    assert len(ran) == 12


def test_an_error_that_says_something_new_is_progress(provider):
    provider.script = testing.finishes(after=20)
    tool = Tool(lambda n: {"error": f"'item {n}' breaks the build at line {100 + 7 * n}"})
    assert Budget(model_calls=100).run(lambda: chat(tool.offer)).value == "Done."


@pytest.mark.parametrize("misses", [4, 5])
def test_a_few_searches_may_find_nothing_before_one_succeeds(provider, misses):
    provider.script = testing.finishes(after=misses + 1)
    tool = Tool(lambda n: {"error": "No emails found."} if n <= misses else "Hi Emma")
    assert Budget().run(lambda: chat(tool.offer)).value == "Done."
    assert json.loads(provider.requests[-1].tool_results[-1]) == "Hi Emma"


def denied(call):
    return f"Error: 403, access to {json.loads(call.arguments)['query']} is denied"


def told(provider):
    """The numbers of the requests that end in a turn of loopbound's."""
    return [request.number for request in provider.requests if "repeating" in request.messages[-1].text]


@pytest.mark.parametrize("answer", [denied, lambda call: "Error: 403"], ids=["names its target", "does not"])
@pytest.mark.parametrize(("on_limit", "notices"), [("stop", [7]), ("warn", [])])
def test_an_audit_whose_findings_are_errors_is_told_once_and_finishes(provider, answer, on_limit, notices):
    provider.script = calling(lambda n: "search", 10)
    outcome = Budget(usd=5, on_limit=on_limit).run(lambda: answering(answer))
    assert (outcome.status, outcome.value, told(provider)) == ("complete", "Done.", notices)
    assert len(outcome.warnings) == len(notices)


def test_one_query_that_fails_alike_however_it_is_put_stops_at_once(provider):
    queries = (f"SELECT name FROM students LIMIT {n}" for n in range(30))
    provider.script = [Reply(calls=[ToolCall("search", {"query": query})]) for query in queries]
    outcome = Budget().run(lambda: answering(lambda call: "Error: there is no table 'students'"))
    assert (provider.bill.calls, outcome.stop.bound, told(provider)) == (6, "repeats", [])


@pytest.mark.parametrize(
    ("name", "answer", "advice"),
    [
        ("search", "Error: the id must look like ORD-12345", "Fix the tool"),
        ("ledger", "Unknown tool.", "Offer the tool"),
        ("search", "pending", "polling=True"),
    ],
)
def test_the_advice_fits_the_cause(provider, name, answer, advice):
    provider.script = [Reply(calls=[ToolCall(name, {"query": "12345"})])]
    detail = Budget().run(lambda: answering(lambda call: answer)).stop.detail
    assert advice in detail
    assert ("polling" in detail) == (answer == "pending")
    assert answer not in detail
