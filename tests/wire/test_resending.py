"""What admission needs in order to send a request again, or to count it first."""

import json

import pytest

from loopbound.dialects.paths import dialect_for
from loopbound.dialects.rejections import Rejection, rejection
from tests.wire.bodies import (
    BASES,
    CHAT,
    GEMINI,
    HELLO,
    INTERACTIONS,
    MESSAGES,
    RESPONSES,
    encode,
    request,
    rewritten,
)

NEW, OLD = "max_completion_tokens", "max_tokens"
DASHSCOPE = "dashscope-intl.aliyuncs.com"


@pytest.mark.parametrize(
    ("path", "fields", "repeatable"),
    [
        (CHAT, {"tools": [{"type": "function"}]}, True),
        (RESPONSES, {"previous_response_id": "resp_1"}, True),
        (RESPONSES, {"conversation": "conv_1"}, False),
        (RESPONSES, {"background": True}, False),
        (RESPONSES, {"tools": [{"type": "mcp"}]}, False),
        (MESSAGES, {"container": "c"}, False),
        (GEMINI, {"tools": [{"codeExecution": {}}]}, False),
        (INTERACTIONS, {"background": True}, False),
    ],
)
def test_a_request_with_effects_on_the_server_is_not_repeatable(path, fields, repeatable):
    assert request(path, **fields).prompt.repeatable is repeatable


@pytest.mark.parametrize(
    ("path", "asking"),
    [
        (MESSAGES, lambda n: {"thinking": {"type": "enabled", "budget_tokens": n}}),
        (CHAT, lambda n: {"reasoning": {"max_tokens": n, "exclude": True}}),
        (CHAT, lambda n: {"thinking_budget": n}),
        (GEMINI, lambda n: {"generationConfig": {"thinkingConfig": {"thinkingBudget": n}}}),
        (GEMINI, lambda n: {"generation_config": {"thinking_config": {"thinking_budget": n}}}),
    ],
)
def test_a_thinking_budget_is_read_and_lowered(path, asking):
    def budget(**changes):
        return dialect_for(path)(sent.rewrite(**changes), "localhost", path, False).prompt.thinking

    sent = request(path, **asking(6000))
    assert (request(path).prompt.thinking, sent.prompt.thinking) == (0, 6000)
    assert rewritten(sent, thinking=3000) == BASES[path] | asking(3000)
    assert sent.rewrite(thinking=9000) is None
    assert budget(cap=7000) == 6000
    assert budget(cap=5000, thinking=3000) == 3000
    assert budget(cap=5000) == budget(cap=4000) == budget(cap=4000, thinking=4000) == 2048


@pytest.mark.parametrize(
    ("host", "own", "cap", "written"),
    [
        (DASHSCOPE, {NEW: 1000}, 1000, {NEW: 1000, OLD: 1000}),
        (DASHSCOPE, {OLD: 1000}, 5000, {NEW: 5000, OLD: 1000}),
        ("localhost", {NEW: 1000}, 500, {NEW: 500, OLD: 500}),
        ("localhost", {NEW: 100, OLD: 1000}, 500, {NEW: 100, OLD: 500}),
    ],
)
def test_a_callers_cap_is_never_dropped_or_raised(host, own, cap, written):
    body = rewritten(request(CHAT, host, model="qwen3.5-plus", **own), cap=cap)
    assert body == {"model": "qwen3.5-plus", "messages": HELLO} | written


def test_dashscopes_max_tokens_does_not_bound_the_thinking():
    def cap(**fields):
        return request(CHAT, DASHSCOPE, model="qwen3.5-plus", max_tokens=1000, **fields).prompt.cap

    assert (cap(), cap(thinking_budget=500), cap(enable_thinking=False)) == (None, 1500, 1000)


def test_a_rejected_addition_is_left_out():
    sent = request(CHAT, stream=True)
    sent.rewrite(cap=50)
    assert sent.added == {OLD, "stream_options"}
    without = frozenset({OLD, "stream_options"})
    assert rewritten(sent, cap=50, without=without) == BASES[CHAT] | {"stream": True, NEW: 50}
    assert (sent.added, sent.takes_cap(without)) == ({NEW}, True)
    assert sent.rewrite(cap=50, without=without | {NEW}) is None
    assert (sent.added, sent.takes_cap(without | {NEW})) == (set(), False)


def test_a_field_that_the_caller_sent_is_still_lowered():
    sent, without = request(RESPONSES, max_output_tokens=900), frozenset({"max_output_tokens"})
    assert sent.takes_cap(without)
    assert rewritten(sent, cap=50, without=without)["max_output_tokens"] == 50


def answer_to(status, message, path=CHAT, **fields):
    sent = request(path, stream=True, **fields)
    sent.rewrite(cap=32000)
    return rejection(sent, 32000, status, encode({"error": {"message": message, "code": status}}))


WINDOW = "This model's maximum context length is 8192 tokens"


@pytest.mark.parametrize(
    ("status", "message", "lower"),
    [
        (429, "Request too large for o3 on tokens per min (TPM): Limit 30000, Requested 32000.", 15000),
        (413, "Request too large for model `m` (TPM): Limit 6000, Requested 33000, please reduce", 2500),
        (
            402,
            "More credits, or fewer max_tokens. You requested up to 32000 tokens, but can only afford 4000",
            3600,
        ),
        (400, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens", 16384),
        (400, "`max_tokens`: expected a value <= 12288, but got 32000. Request id: 02177529643", 12288),
        (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        (400, "maxOutputTokens of 32000, but the range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        (400, "max_tokens must be less than or equal to 8,192", 8192),
        (400, "The output cap 32000 is too large: gpt-4o allows 16384.", 16384),
        (416, "max_tokens is limited for this model", 16000),
        (
            400,
            WINDOW + ". However, you requested 33000 tokens (1000 in the messages, 32000 in the completion)",
            7192,
        ),
        (400, f"'max_tokens' is too large: 32000. {WINDOW} and your request has 1000 input tokens", 7192),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", 10000),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 96 `inputs` tokens and 32000",
            4000,
        ),
        (
            400,
            "maximum context length is 64000 tokens. You requested 32000 output tokens and your prompt "
            "contains at least 32001 input tokens",
            16000,
        ),
    ],
)
def test_a_cap_that_is_too_high_is_lowered_by_the_errors_figures(status, message, lower):
    found = answer_to(status, message)
    assert (found.field, found.lower_cap) == (OLD, lower)
    assert found.depends_on_prompt == ("context" in message or "inputs" in message)
    assert answer_to(status, message, max_tokens=64000) is None, "the caller's own cap is higher still"


@pytest.mark.parametrize(
    ("message", "fields", "field"),
    [
        ("Validation error at #/stream_options: Extra inputs are not permitted", {}, "stream_options"),
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", {}, OLD),
        ("Unrecognized request argument supplied: max_completion_tokens", {"model": "gpt-5"}, NEW),
        ("max_tokens and max_completion_tokens cannot both be set", {"model": "qwen3", NEW: 64000}, OLD),
        ("Unsupported parameter: max_output_tokens", {"path": RESPONSES}, "max_output_tokens"),
    ],
)
def test_a_field_that_the_server_does_not_know_is_named(message, fields, field):
    assert answer_to(400, message, **fields) == Rejection(field, None)


@pytest.mark.parametrize(
    ("status", "message", "fields"),
    [
        (429, "Rate limit reached on tokens per min (TPM): Limit 90000, Used 89500, Requested 32000", {}),
        (429, "Would exceed the rate limit of 8,000 output tokens per minute. Reduce max_tokens.", {}),
        (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 90000", {}),
        (402, "You requested up to 32000 tokens, but can only afford 0", {}),
        (400, WINDOW + ". However, your messages resulted in 9000 tokens", {}),
        (
            400,
            WINDOW + ". However, you requested 41000 tokens (9000 in the messages, 32000 in the completion)",
            {},
        ),
        (400, "Unsupported parameter: 'temperature'", {}),
        (400, "Unsupported parameter: 'max_tokens'", {OLD: 64000}),
        (400, "Unknown field stream_options", {"stream_options": {"include_usage": True}}),
        (500, "max_tokens exceeds 4096", {}),
    ],
)
def test_an_ordinary_rate_limit_or_the_callers_own_error_is_no_complaint(status, message, fields):
    assert answer_to(status, message, **fields) is None


VERTEX = "/v1/projects/p/locations/l/publishers/google/models/gemini-2.5-pro"
CONTENTS = BASES[GEMINI]


@pytest.mark.parametrize(
    ("sent", "path", "body", "reply"),
    [
        (
            request(MESSAGES, system="Be brief.", stream=True, temperature=1),
            MESSAGES + "/count_tokens",
            {"model": "claude-sonnet-4-5", "messages": HELLO, "system": "Be brief."},
            {"input_tokens": 12},
        ),
        (
            request(RESPONSES, store=False),
            RESPONSES + "/input_tokens",
            BASES[RESPONSES],
            {"input_tokens": 12},
        ),
        (
            request(GEMINI),
            "/v1beta/models/gemini-2.5-flash:countTokens",
            {"generateContentRequest": CONTENTS | {"model": "models/gemini-2.5-flash"}},
            {"totalTokens": 12},
        ),
        (
            request(VERTEX + ":streamGenerateContent", safetySettings=[], **CONTENTS),
            VERTEX + ":countTokens",
            CONTENTS,
            {"totalTokens": 12},
        ),
    ],
)
def test_a_counting_endpoint_gets_only_the_fields_that_it_takes(sent, path, body, reply):
    where, content = sent.counting()
    assert (where, json.loads(content)) == (path, body)
    assert sent.read_count(encode(reply)) == 12
    assert sent.read_count(b"<html>") is sent.read_count(b'{"input_tokens": -1}') is None


def test_a_request_that_no_endpoint_can_count_is_not_counted():
    assert (
        request(CHAT, model="llama3").counting()
        is request(RESPONSES, prompt={"id": "pmpt_1"}).counting()
        is None
    )


def test_half_an_emoji_survives_a_rewrite():
    body = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "cut \ud83d"}]}
    sent = dialect_for(CHAT)(json.dumps(body).encode(), "localhost", CHAT, False)
    assert rewritten(sent, cap=50) == body | {"max_tokens": 50}
