"""A prompt is refused for its real tokens, never for its bytes."""

import base64
import struct
import zlib

import anthropic
import openai
import pytest

from loopbound import Budget
from loopbound.testing import Reply
from tests.wire.bodies import CHAT, request
from tests.wire.sdks import TLS, Caller, assert_equals_bill, callers, user

README = {"model_calls": 10, "tokens": 120_000, "seconds": 45, "usd": 0.50}
DOCUMENT = "The supplier shall deliver the goods within thirty days of each order. " * 1900  # 34,000 tokens


@callers(["chat"], ["sync", "async-stream"])
def test_a_long_document_is_answered_through_chat_completions(provider, caller):
    new = DOCUMENT.replace("goods", "wares" if caller.stream else "parts")  # a process remembers its counts

    outcome = caller.run(Budget(**README), provider.url, question=new, model="gpt-5.2")

    assert (outcome.status, outcome.hard) == ("complete", True)
    assert [each.path for each in provider.other_requests] == ["/v1/responses/input_tokens"]
    assert_equals_bill(outcome, provider)


def test_images_that_a_chat_links_to_are_counted_and_not_held_as_the_largest(provider):
    links = [f"{provider.url}/{number}.png" for number in range(4)]
    photos = [{"type": "image_url", "image_url": {"url": link}} for link in links]

    outcome = Caller("chat").run(Budget(**README), provider.url, question=photos, model="gpt-5.2")

    assert (outcome.status, outcome.hard) == ("complete", True)
    (counted,) = provider.other_requests
    assert [part.get("image_url") for part in counted.body["input"][0]["content"]] == [None, *links]


def test_a_long_document_s_bytes_do_not_lower_a_stream_s_cap(provider):
    provider.script = Reply("Signed.", reasoning_tokens=40_000)
    new = DOCUMENT.replace("goods", "loads")

    outcome = Caller("responses", "stream").run(Budget(tokens=175_000), provider.url, question=new)

    assert (outcome.status, outcome.value) == ("complete", "Signed.")


def test_a_short_prompt_is_counted_too_before_it_is_refused(provider):
    outcome = Caller("responses").run(Budget(tokens=150), provider.url, question=DOCUMENT[:200])

    assert (outcome.status, outcome.hard) == ("complete", True)


def test_a_document_that_really_is_too_long_is_refused(provider):
    outcome = Caller("chat").run(Budget(tokens=30_000), provider.url, question=DOCUMENT)

    assert (outcome.stop.bound, provider.bill.calls) == ("tokens", 0)
    assert "token_counter" not in outcome.stop.detail


def test_a_short_turn_after_a_known_one_is_counted_before_it_is_refused(provider):
    turns = [{"role": "user", "content": "Hi."}]
    with openai.OpenAI() as client, Budget(tokens=200).start():
        first = client.responses.create(model="gpt-4o", input=turns).output_text
        turns += [{"role": "assistant", "content": first}, {"role": "user", "content": "word " * 40}]
        client.responses.create(model="gpt-4o", input=turns)
    assert provider.bill.calls == 2


def test_where_no_count_exists_the_stop_says_that_it_is_an_estimate(provider):
    outcome = Caller("chat").run(Budget(tokens=120_000), provider.url, question=DOCUMENT, model="llama-3.3")

    assert "an estimate" in outcome.stop.detail
    assert "Budget(token_counter=lambda request:" in outcome.stop.detail


def test_the_count_of_a_chat_covers_its_tools_and_their_calls(provider):
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": DOCUMENT[:9000]}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": DOCUMENT[:9000]}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": DOCUMENT[:9000]},
    ]
    tools = [{"type": "function", "function": {"name": "search", "description": DOCUMENT[:9000]}}]
    with Caller("chat").api.client(provider.url, False) as client:

        def ask():
            client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)

        ask()
        billed = provider.bill.input_tokens
        under, over = (Budget(input_tokens=tokens).run(ask) for tokens in (billed - 1, billed + 300))

    assert (under.stop.bound, under.usage.model_calls) == ("input_tokens", 0)
    assert (over.status, over.hard) == ("complete", True)


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_claude_on_a_cloud_counts_its_prompt(provider, monkeypatch, cloud):
    for name, value in provider.aws_env.items():
        monkeypatch.setenv(name, value)
    options = {"base_url": provider.url, "http_client": anthropic.DefaultHttpxClient(verify=TLS)}
    if cloud == "bedrock":
        client, model = anthropic.AnthropicBedrock(**options), "us.anthropic.claude-sonnet-4-6"
    else:
        client = anthropic.AnthropicVertex(region="global", project_id="p", access_token="unused", **options)
        model = "claude-sonnet-4-6"

    with client:
        outcome = Budget(**README).run(
            lambda: client.messages.create(model=model, max_tokens=1000, messages=[user(DOCUMENT)])
        )

    assert (outcome.status, outcome.hard, len(provider.other_requests)) == ("complete", True, 1)
    assert_equals_bill(outcome, provider)


def png(width, height):
    """A black picture, as a data URL."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((width + 1) * height))
    data = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")
    return "data:image/png;base64," + base64.b64encode(data).decode()


def picture(url):
    return {"type": "image_url", "image_url": {"url": url}}


@pytest.mark.parametrize(
    ("model", "size", "billed"),
    [
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-4o-mini", (512, 512), 8500),
        ("gpt-4.1-nano", (1024, 1024), 2520),
        ("gpt-5.4", (1280, 720), 1104),
        ("claude-sonnet-4-6", (1000, 1000), 1334),
    ],
)
def test_an_inline_image_is_bounded_by_its_pixels(model, size, billed):
    prompt = request(CHAT, model=model, messages=[user([picture(png(*size))])]).prompt

    assert billed <= prompt.extra_input < 2.5 * billed


@pytest.mark.parametrize("url", ["data:image/png;base64,AAAA", "data:image/png;base64,é", png(0, 9)])
def test_an_image_whose_size_cannot_be_read_counts_as_the_largest(url):
    assert request(CHAT, model="claude-sonnet-5", messages=[user([picture(url)])]).prompt.extra_input == 5000


def test_ten_screenshots_fit_where_their_real_tokens_do(provider):
    provider.script, provider.counting = Reply("Seen.", input_tokens=11_050), False

    outcome = Caller("chat").run(
        Budget(**README), provider.url, question=[picture(png(1280, 720))] * 10, model="gpt-5.4-mini"
    )

    assert (outcome.status, outcome.hard) == ("complete", True)
