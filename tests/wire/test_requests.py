"""Requests for hosts and features that the scripted provider does not stand in for."""

import pytest

from loopbound.dialects.base import Unreadable
from loopbound.dialects.paths import dialect_for
from tests.wire.bodies import CHAT, GEMINI, HELLO, INTERACTIONS, MESSAGES, RESPONSES, request, rewritten

NEW, OLD = "max_completion_tokens", "max_tokens"
BLOB = "QUJD" * 100_000
DATA_URL = "data:image/png;base64," + BLOB


def said(*blocks):
    return [{"role": "user", "content": list(blocks)}]


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages/count_tokens",
        "/v1/responses/input_tokens",
        "/v1/responses/resp_1/cancel",
        "/v1/chat/completions/chatcmpl-1",
        "/v1beta/models/gemini-2.5-flash:countTokens",
        "/orders",
    ],
)
def test_other_paths_are_left_alone(path):
    assert dialect_for(path) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", b'{"to": "+4712345678", "text": "Hello"}'),
        ("/v1/messages", b"to=1&text=Hello"),
        ("/v1/threads/t/messages", b'{"role": "user", "content": "Hello"}'),
        ("/surveys/7/responses", b'{"model": "Volvo 240", "rating": 5}'),
        ("/courses/completions", b"[1, 2]"),
        ("/chain/invoke", b'{"input": {"messages": []}}'),
        (
            "/v1/publishers/anthropic/models/count-tokens:rawPredict",
            b'{"anthropic_version": "v", "messages": []}',
        ),
        ("/v1/endpoints/7:predict", b'{"instances": [[1, 2]]}'),
    ],
)
def test_an_applications_own_post_to_a_like_named_path_is_left_alone(path, body):
    assert dialect_for(path)(body, "example.test", path, False) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, b"\x1f\x8b compressed"),
        (CHAT, b'{"model": "m", "messages": [], "n": "many"}'),
        (MESSAGES, b'{"model": "m", "messages": ' + b"[" * 100_000),
        (GEMINI, b"[]"),
    ],
    ids=["compressed", "n", "nested", "list"],
)
def test_a_model_request_that_cannot_be_bounded_is_refused(path, body):
    with pytest.raises(Unreadable):
        dialect_for(path)(body, "localhost", path, False)


@pytest.mark.parametrize(
    ("host", "model", "own", "written"),
    [
        ("api.openai.com", "gpt-4o", {}, {NEW: 50}),
        ("api.openai.com", "gpt-4o", {OLD: 900}, {OLD: 50}),
        ("api.openai.com", "o3", {OLD: None}, {NEW: 50}),
        ("acme.openai.azure.com", "prod", {}, {NEW: 50}),
        ("acme.services.ai.azure.com", "DeepSeek-V3", {}, {OLD: 50}),
        ("api.deepseek.com", "deepseek-chat", {NEW: 900}, {OLD: 50}),
        ("localhost", "openai/gpt-5-mini", {}, {NEW: 50}),
        ("localhost", "qwen3", {OLD: -1}, {OLD: 50}),
        ("localhost", "qwen3", {"n_predict": 900}, {"n_predict": 50, OLD: 50}),
    ],
)
def test_each_server_gets_the_cap_field_that_it_obeys(host, model, own, written):
    body = rewritten(request(CHAT, host, model=model, **own), cap=50)
    assert body == {"model": model, "messages": HELLO} | written


def test_a_signed_body_is_never_changed():
    path = "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke"
    signed = request(path, signed=True, anthropic_version="bedrock-2023-05-31", messages=HELLO, max_tokens=99)
    assert (signed.prompt.model, signed.prompt.cap) == ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 99)
    assert signed.rewrite(cap=50, say="Stop.") is None


def test_claude_on_vertex_is_named_by_its_path():
    path = (
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict"
    )
    vertex = request(path, anthropic_version="vertex-2023-10-16", messages=HELLO, max_tokens=99, stream=True)
    assert (vertex.prompt.model, vertex.streamed) == ("claude-sonnet-4-5@20250929", True)
    assert rewritten(vertex, cap=50)[OLD] == 50


def test_legacy_completions_multiply_by_their_prompts_and_keep_their_small_default():
    prompt = request("/v1/completions", "api.openai.com", model="m", prompt=["a", "b"], n=2, best_of=3).prompt
    assert (prompt.choices, prompt.cap) == (6, 16)
    assert request("/v1/completions", model="m", prompt=[1, 2, 3]).prompt.choices == 1


def test_compaction_is_counted_but_given_no_cap():
    compact = request("/v1/responses/compact", model="gpt-5", input="Hello")
    assert compact.prompt.unbounded
    assert compact.rewrite(cap=50) is None


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (RESPONSES, {"tools": [{"type": "mcp"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        (RESPONSES, {"input": said({"type": "input_file", "file_id": "file_1"})}),
        (
            CHAT,
            {
                "model": "llava",
                "messages": said({"type": "image_url", "image_url": {"url": "https://a.test"}}),
            },
        ),
        (CHAT, {"messages": said({"type": "file", "file": {"file_data": BLOB}})}),
        (CHAT, {"web_search_options": {}}),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (MESSAGES, {"mcp_servers": [{"type": "url"}]}),
        (MESSAGES, {"messages": said({"type": "document", "source": {"type": "file", "file_id": "f"}})}),
        (GEMINI, {"cachedContent": "cachedContents/1"}),
        (GEMINI, {"tools": [{"googleSearch": {}}]}),
        (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": "files/1"}}]}]}),
        (INTERACTIONS, {"previous_interaction_id": "1"}),
    ],
)
def test_input_that_a_request_does_not_show_is_noticed(path, fields):
    plain, prompt = request(path).prompt, request(path, **fields).prompt
    assert not (plain.hidden or plain.continues)
    assert prompt.hidden or prompt.continues or prompt.kept_items


IMAGE = {"type": "image", "source": {"type": "base64", "data": BLOB}}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"messages": said({"type": "image_url", "image_url": {"url": DATA_URL}})}),
        (RESPONSES, {"input": said({"type": "input_image", "image_url": DATA_URL})}),
        (MESSAGES, {"messages": said({"type": "tool_result", "tool_use_id": "1", "content": [IMAGE]})}),
        (GEMINI, {"contents": [{"parts": [{"inlineData": {"mime_type": "image/png", "data": BLOB}}]}]}),
        (INTERACTIONS, {"input": [{"type": "image", "data": BLOB}]}),
    ],
)
def test_an_inline_image_counts_as_an_image_not_as_its_base64(path, fields):
    sent = request(path, **fields)
    assert sent.prompt.hidden is None
    assert len(sent.prompt.text) < 300
    assert 1500 <= sent.prompt.extra_input <= 5000
    assert BLOB.encode() in sent.rewrite(cap=50)


def test_groks_reasoning_has_no_bound():
    assert request(CHAT, model="grok-4").prompt.unbounded


def test_only_a_marked_anthropic_request_can_write_the_cache():
    def prompt(**mark):
        return request(MESSAGES, messages=said({"type": "text", "text": '"cache_control"', **mark})).prompt

    plain, short = prompt(), prompt(cache_control={"type": "ephemeral"})
    long = prompt(cache_control={"type": "ephemeral", "ttl": "1h"})
    assert [(p.writes_cache, p.long_cache) for p in (plain, short, long)] == [(0, 0), (1, 0), (1, 1)]
    assert plain.text == short.text == long.text


def test_an_interaction_is_capped_and_wrapped_up():
    sent = request(INTERACTIONS, tools=[{"type": "function", "name": "f"}], generation_config={"seed": 1})
    body = rewritten(sent, cap=50, say="Finish.", tools_off=True)
    assert body["generation_config"] == {"seed": 1, "max_output_tokens": 50, "tool_choice": "none"}
    assert [step["content"][0]["text"] for step in body["input"]] == ["Hello", "Finish."]


def test_results_are_those_after_the_models_last_turn():
    def results(*ids):
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": i, "is_error": i == "c"} for i in ids]
        return [{"role": "assistant", "content": "..."}, *said(*blocks)]

    found = request(MESSAGES, messages=HELLO + results("a") + results("b", "c") + HELLO).results()
    assert found == [("b", "b", False), ("c", "c", True)]
