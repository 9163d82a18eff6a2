"""The provider speaks each API well enough for the vendor's own SDK, and rejects what the vendor would."""

from decimal import Decimal
from functools import partial

import anthropic
import openai
import pytest
from google import genai

from loopbound.testing import Bill, Reply, ToolCall, finishes, never_finishes, verbose
from tests.testing import sdks
from tests.testing.sdks import ERRORS, QUESTION


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[sdks.chat, sdks.responses, sdks.messages, sdks.gemini])
def ask(request, provider, stream):
    return partial(request.param, stream)


@pytest.mark.parametrize("gzip", [False, True])
def test_an_answer_arrives_with_the_usage_that_is_billed(provider, ask, stream, gzip):
    provider.script = [Reply("Grüße aus 東京", gzip=gzip)]
    seen = ask()
    assert (seen.text, seen.truncated) == ("Grüße aus 東京", False)
    assert seen.usage == (provider.bill.input_tokens, provider.bill.output_tokens) == (6, 5)
    [request] = provider.requests
    assert (request.number, request.stream, request.messages) == (1, stream, [("user", "Hello there")])
    assert provider.env["OPENAI_API_KEY"] not in str(request.headers)


def test_cached_and_reasoning_tokens_are_reported_in_each_vendors_way(provider, ask):
    provider.script = [
        Reply("Hi", input_tokens=1000, cached_tokens=600, output_tokens=90, reasoning_tokens=70)
    ]
    assert ask().usage == (1000, 90)
    assert provider.bill.tokens == 1090


def test_a_tool_loop_finishes_after_its_turns(provider, ask):
    provider.script = finishes(after=2)
    seen, calls = ask(tools=True), []
    while seen.calls:
        calls += seen.calls
        seen = ask(tools=True, history=seen.history + seen.results)
    assert calls == [("search", {"query": "item 1"}), ("search", {"query": "item 2"})]
    assert seen.text == "Done."
    assert ["found" in result for result in provider.requests[-1].tool_results] == [True, True]


def test_a_reply_is_cut_at_the_cap(provider, ask):
    provider.script = verbose()
    seen = ask(cap=20)
    assert (seen.truncated, len(seen.text), seen.usage[1]) == (True, 80, 20)
    assert provider.bill.output_tokens == provider.requests[0].cap == 20


def test_no_tool_is_called_when_tools_are_off(provider, ask):
    provider.script = [Reply(calls=[ToolCall("search", {"query": "x"})])]
    for seen in ask(), ask(tools=True, off=True):
        assert seen.text and not seen.calls
    assert [request.tools for request in provider.requests] == [[], []]


def test_a_history_that_parts_a_call_from_its_result_is_rejected(provider, ask):
    provider.script = never_finishes(calls=2)
    seen = ask(tools=True)
    before = provider.bill
    with pytest.raises(ERRORS, match="No result for"):
        ask(tools=True, history=seen.history + seen.history[:1])
    with pytest.raises(ERRORS, match="answers no preceding tool call"):
        ask(tools=True, history=seen.history[:1] + seen.results)
    assert (provider.bill.calls, provider.bill.tokens, provider.bill.usd) == (3, before.tokens, before.usd)


def test_a_cap_above_the_models_maximum_costs_a_call_and_nothing_else(provider, ask):
    with pytest.raises(ERRORS, match="too large"):
        ask(cap=1_000_000)
    assert provider.bill == Bill(calls=1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"model": "gpt-4o", "max_tokens": 5, "max_completion_tokens": 5}, "cannot both"),
        ({"model": "o3", "max_tokens": 5}, "not supported"),
        ({"model": "gpt-5-mini", "max_tokens": 5}, "not supported"),
        ({"model": "gpt-4o", "max_tokens": 0}, "at least 1"),
        ({"model": "gpt-4o", "max_tokens": "many"}, "expected an integer"),
        ({"model": "gpt-4o", "stream_options": {"include_usage": True}}, "only allowed"),
        ({"model": "gpt-4o", "tool_choice": "none"}, "only allowed"),
        ({"model": "gpt-4o", "messages": [{}]}, "malformed"),
    ],
)
def test_chat_rejects_what_openai_rejects(provider, options, complaint):
    with pytest.raises(openai.BadRequestError, match=complaint):
        openai.OpenAI().chat.completions.create(**{"messages": QUESTION} | options)
    assert provider.bill == Bill(calls=1)


def test_responses_needs_a_cap_of_sixteen(provider):
    with pytest.raises(openai.BadRequestError, match="at least 16"):
        sdks.responses(False, cap=15)
    assert sdks.responses(False, cap=16).text == "Done."


def test_thinking_must_fit_under_anthropics_cap(provider):
    thinking = {"type": "enabled", "budget_tokens": 2000}
    create = partial(anthropic.Anthropic().messages.create, model="claude-haiku-4-5", messages=QUESTION)
    with pytest.raises(anthropic.BadRequestError, match="budget_tokens"):
        create(max_tokens=2000, thinking=thinking)
    assert create(max_tokens=2001, thinking=thinking).stop_reason == "end_turn"


def test_a_chat_stream_has_no_usage_unless_asked(provider):
    chunks = list(openai.OpenAI().chat.completions.create(model="gpt-4o", messages=QUESTION, stream=True))
    assert all(chunk.choices and chunk.usage is None for chunk in chunks)
    assert provider.bill.tokens == 8


def test_n_multiplies_the_output(provider):
    provider.script = verbose()
    reply = openai.OpenAI().chat.completions.create(model="gpt-4o", messages=QUESTION, n=3, max_tokens=10)
    assert (len(reply.choices), reply.usage.completion_tokens, provider.bill.output_tokens) == (3, 30, 30)


def test_an_azure_deployment_is_billed_as_the_model_that_answers(provider):
    provider.script = [Reply("Hi", model="gpt-4o-2024-08-06", input_tokens=1000, output_tokens=100)]
    openai.AzureOpenAI(api_version="2024-10-21").chat.completions.create(model="prod", messages=QUESTION)
    assert provider.requests[0].path == "/openai/deployments/prod/chat/completions"
    assert provider.bill.usd == Decimal("0.0035")


def test_history_kept_on_the_server_is_billed_again(provider):
    create = partial(openai.OpenAI().responses.create, model="gpt-5")
    first = create(input="x" * 400)
    second = create(input="more", previous_response_id=first.id)
    assert (first.usage.input_tokens, second.usage.input_tokens) == (103, 103 + 5 + 4)


def test_embeddings_cost_tokens_and_money_but_no_call(provider):
    reply = openai.OpenAI().embeddings.create(model="text-embedding-3-small", input=["a" * 40, "b" * 360])
    assert [len(item.embedding) for item in reply.data] == [8, 8]
    assert provider.bill == Bill(input_tokens=100, usd=Decimal("0.000002"))
    provider.reset()
    with genai.Client() as client:
        assert (
            len(client.models.embed_content(model="gemini-embedding-001", contents="a" * 400).embeddings) == 1
        )
    assert provider.bill == Bill(input_tokens=100, usd=Decimal("0.000015"))


def test_counting_tokens_and_other_traffic_are_recorded_and_free(provider):
    assert (
        anthropic.Anthropic().messages.count_tokens(model="claude-haiku-4-5", messages=QUESTION).input_tokens
        == 6
    )
    assert openai.OpenAI().responses.input_tokens.count(model="gpt-5", input=QUESTION).input_tokens == 6
    with genai.Client() as client:
        assert client.models.count_tokens(model="gemini-2.5-flash", contents="Hello there").total_tokens == 6
    assert openai.OpenAI().get("/weather?key=secret", cast_to=object) == {"ok": True}
    assert [request.api for request in provider.other_requests] == ["count_tokens"] * 3 + ["other"]
    assert provider.other_requests[-1].path == "/v1/weather"
    assert (provider.requests, provider.bill) == ([], Bill())
