"""Caching, counting, reasoning, closed streams and picky servers, through the vendors' SDKs."""

import time
from decimal import Decimal

import anthropic
import httpx
import openai
import pytest

from loopbound.testing import Reply, context_window, rejects, thinks, tokens_per_minute

MANUAL = "word " * 8000  # 10,000 tokens


def ask_gpt(text="Hello", system="Be brief.", **options):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return openai.OpenAI(max_retries=0).chat.completions.create(model="gpt-5", messages=messages, **options)


def ask_claude(text, **mark):
    system = [{"type": "text", "text": MANUAL} | ({"cache_control": mark} if mark else {})]
    return anthropic.Anthropic().messages.create(
        model="claude-opus-5", max_tokens=100, system=system, messages=[{"role": "user", "content": text}]
    )


def test_openai_caches_a_repeated_prefix_only_when_caching_is_on(provider):
    def cached(question):
        return ask_gpt(question, MANUAL).usage.prompt_tokens_details.cached_tokens

    assert [cached("a"), cached("b")] == [0, 0]
    provider.caching = True
    assert [cached("a"), cached("b")] == [0, 9984]
    provider.expire_cache()
    assert cached("c") == 0


@pytest.mark.parametrize(("ttl", "write_rate"), [("5m", "6.25"), ("1h", "10")])
def test_anthropic_caches_what_is_marked(provider, ttl, write_rate):
    provider.caching = True
    first, second = (ask_claude(text, type="ephemeral", ttl=ttl).usage for text in "ab")

    assert (first.cache_creation_input_tokens, first.cache_read_input_tokens) == (10_000, 0)
    assert (second.cache_creation_input_tokens, second.cache_read_input_tokens) == (0, 10_000)
    rest = 2 * (first.input_tokens * 5 + first.output_tokens * 25)
    assert provider.bill.usd * 10**6 == 10_000 * (Decimal(write_rate) + Decimal("0.5")) + rest
    assert ask_claude("c").usage.cache_read_input_tokens == 0


def test_a_cap_that_reasoning_uses_up_leaves_no_answer(provider):
    provider.script = thinks(3000)

    assert ask_gpt().choices[0].message.content == "Done."
    assert ask_gpt(max_completion_tokens=2000).choices[0].message.content == ""
    assert provider.bill.output_tokens == 3002 + 2000


@pytest.mark.parametrize("stop_on_close", [False, True])
def test_a_closed_stream_is_billed_as_far_as_it_got(provider, stop_on_close):
    provider.stop_on_close = stop_on_close
    provider.script = Reply("word " * 800, reasoning_tokens=500, drip=0.05, chunks=1000)
    with ask_gpt(stream=True) as stream:
        next(stream)
    for _ in range(100 if stop_on_close else 2):
        if provider.bill.output_tokens == 1500:
            time.sleep(0.05)

    assert 500 < provider.bill.output_tokens < 600 if stop_on_close else provider.bill.output_tokens == 1500
    assert provider.bill.usd * 10**6 == provider.bill.input_tokens * 1.25 + provider.bill.output_tokens * 10


def test_counting_is_free_and_takes_only_a_prompt(provider):
    contents = [{"role": "user", "parts": [{"text": MANUAL}]}]
    url = f"{provider.url}/v1beta/models/gemini-3.5-flash:countTokens"

    assert httpx.post(url, json={"generateContentRequest": {"contents": contents}}).json() == {
        "totalTokens": 10_003
    }
    assert httpx.post(url, json={"contents": contents, "generationConfig": {}}).status_code == 400
    provider.counting = False
    assert httpx.post(url, json={"contents": contents}).status_code == 404
    assert (len(provider.other_requests), provider.bill.calls, provider.bill.usd) == (3, 0, 0)


@pytest.mark.parametrize(
    ("script", "options", "status"),
    [
        (rejects("stream_options"), {"stream": True, "stream_options": {"include_usage": True}}, 400),
        (context_window(8192), {"max_completion_tokens": 8190}, 400),
        (tokens_per_minute(30_000), {"max_completion_tokens": 30_001}, 429),
    ],
)
def test_a_picky_server_rejects_only_what_it_should(provider, script, options, status):
    provider.script = script
    with pytest.raises(openai.APIStatusError) as error:
        ask_gpt(**options)

    assert error.value.status_code == status
    assert ask_gpt(max_completion_tokens=8000).choices[0].message.content == "Done."
    assert (provider.bill.calls, provider.bill.failed) == (2, 1)
