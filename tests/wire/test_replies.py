"""Replies in every state that a network or a server can leave them in."""

import base64
import json
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbound.dialects.base import Unreadable
from loopbound.dialects.envelope import stated_cost
from loopbound.dialects.off_wire import read_value
from loopbound.dialects.paths import dialect_for
from loopbound.dialects.stored import fetched
from loopbound.testing import Reply, ToolCall
from tests.wire.bodies import BASES, CHAT, GEMINI, HELLO, INTERACTIONS, MESSAGES, RESPONSES, encode, request
from tests.wire.sdks import callers

TEXT = 'Blå "prompt_tokens" [DONE] message_stop\n\ndata: \\'
USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


def chunk(delta, finish=None):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": None}


USAGE_CHUNK = {"id": "c", "choices": [], "usage": USAGE}
STREAMS = {
    CHAT: [
        chunk({"content": TEXT[:9]}),
        chunk({"role": "assistant", "content": TEXT[9:15]}),
        chunk({"content": TEXT[15:]}),
        chunk({"tool_calls": [{"index": 0, "id": "1", "function": {"name": "f", "arguments": "{"}}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}, "length"),
        USAGE_CHUNK,
    ],
    RESPONSES: [
        {"type": "response.created", "response": {"status": "in_progress", "usage": None}},
        {
            "type": "response.incomplete",
            "response": {
                "incomplete_details": {"reason": "max_output_tokens"},
                "output": [
                    {"type": "message", "content": [{"type": "output_text", "text": TEXT}]},
                    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
                ],
                "usage": {"input_tokens": 100, "output_tokens": 20},
            },
        },
    ],
    MESSAGES: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "f"}},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ],
    GEMINI: [
        {
            "candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": TEXT}]}}],
            "usageMetadata": {"promptTokenCount": 100, "totalTokenCount": 100},
        },
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"name": "f"}}]}, "finishReason": "MAX_TOKENS"}
            ],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 5, "thoughtsTokenCount": 15},
        },
    ],
    INTERACTIONS: [
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": TEXT}},
        {"event_type": "step.start", "index": 1, "step": {"type": "function_call", "name": "f", "id": "1"}},
        {
            "event_type": "interaction.completed",
            "interaction": {
                "status": "incomplete",
                "usage": {"total_input_tokens": 100, "total_output_tokens": 5, "total_thought_tokens": 15},
            },
        },
    ],
}


def framed(events, newline=b"\n", done=False):
    lines = [b"data: " + encode(event) for event in events] + [b"data: [DONE]"] * done
    return [line + newline * 2 for line in [b": keep-alive", *lines]]


def reader_for(path, **fields):
    sent = request(path, stream=True, **fields)
    sent.rewrite()
    return sent.reader()


def assert_is_the_reply(reply):
    assert (reply.tokens[:2], reply.text, reply.cut) == ((100, 20), TEXT, True)
    assert [call.name for call in reply.calls] == ["f"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_may_be_split_at_any_byte(path, newline):
    stream = b"".join(framed(STREAMS[path], newline, path == CHAT))
    wanted = b"".join(framed([e for e in STREAMS[path] if e != USAGE_CHUNK], newline, path == CHAT))
    splits = [[stream[:at], stream[at:]] for at in range(len(stream))]
    for chunks in [*splits, [bytes([byte]) for byte in stream]]:
        reader = reader_for(path)
        assert b"".join(map(reader.feed, chunks)) + reader.flush() == wanted
        assert reader.done or path == GEMINI
        assert_is_the_reply(reader.reply())


@pytest.mark.parametrize("path", STREAMS)
def test_no_whole_event_is_held_back_and_the_end_is_not_announced_early(path):
    reader = reader_for(path)
    for event in framed(STREAMS[path], done=path == CHAT):
        assert not reader.done
        assert reader.feed(event) == (b"" if encode(USAGE_CHUNK) in event else event)


def test_a_caller_who_asked_for_the_usage_chunk_keeps_it():
    reader = reader_for(CHAT, stream_options={"include_usage": True})
    assert list(map(reader.feed, framed(STREAMS[CHAT]))) == framed(STREAMS[CHAT])


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_that_ends_in_an_error_has_no_usage(path):
    reader = reader_for(path)
    error = {"type": "error", "error": {"message": "Overloaded"}}
    reader.feed(b"".join(framed([STREAMS[path][0], error], done=True)))
    assert reader.reply().tokens is None


def test_a_running_total_is_not_the_bill_of_a_dropped_stream():
    reader = reader_for(CHAT)
    reader.feed(b"".join(framed([chunk({"content": "a"}) | {"usage": USAGE}])))
    assert reader.reply().tokens is None


def test_a_long_stream_keeps_all_of_its_text():
    reader = reader_for(CHAT)
    for event in framed([chunk({"content": f"{n} "}) for n in range(5000)]):
        reader.feed(event)
    assert reader.reply().text == "".join(f"{n} " for n in range(5000))


def test_an_event_without_choices_is_not_lost_before_a_text_event():
    reader = reader_for(CHAT)
    reader.feed(b"".join(framed([{"id": "c", "usage": USAGE}, chunk({"content": "Late."})], done=True)))
    assert (reader.reply().text, reader.reply().tokens[:2]) == ("Late.", (100, 20))


def test_a_stream_answered_with_plain_json_is_read():
    reader, body = reader_for(CHAT), encode({"choices": [{"message": {"content": "a"}}], "usage": USAGE})
    assert reader.feed(body) + reader.flush() == body
    assert reader.reply().tokens[:2] == (100, 20)
    reader = reader_for(GEMINI)
    reader.feed(encode(STREAMS[GEMINI]))
    assert_is_the_reply(reader.reply())


def test_bedrocks_binary_stream_is_read():
    path = "/model/anthropic.claude-sonnet-4-5/invoke-with-response-stream"
    reader = request(path, anthropic_version="v", messages=HELLO).reader()
    for event in STREAMS[MESSAGES]:
        payload = encode({"bytes": base64.b64encode(encode(event)).decode()})
        frame = (len(payload) + 23).to_bytes(4) + (7).to_bytes(4) + b"crc.headers" + payload + b"crc."
        assert reader.feed(frame[:10]) + reader.feed(frame[10:]) == frame
    assert reader.done
    assert_is_the_reply(reader.reply())


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100},
        {"prompt_tokens": 0, "completion_tokens": 0},
        USAGE | {"completion_tokens": -5},
        USAGE | {"completion_tokens": "20"},
        USAGE | {"completion_tokens": True},
        USAGE | {"prompt_tokens": float("nan")},
        USAGE | {"prompt_tokens": 10**40},
    ],
)
def test_usage_that_cannot_be_true_is_no_usage(usage):
    assert request(CHAT).read(encode({"usage": usage})).tokens is None


@pytest.mark.parametrize(
    ("details", "read"),
    [
        ({"cached_tokens": 163}, (263, 20, 163, 0)),
        ({"cached_tokens": 90, "cache_write_tokens": 90}, (100, 20, 10, 90)),
    ],
    ids=["beside the input", "written and read"],
)
def test_more_cached_tokens_than_input_are_still_usage(details, read):
    assert (
        request(CHAT).read(encode({"usage": USAGE | {"prompt_tokens_details": details}})).tokens[:4] == read
    )


def test_half_an_emoji_does_not_hide_the_usage():
    text = "\ude00 \\ud83d \U0001f600 \ud83d"
    body = json.dumps({"choices": [{"message": {"content": text}}], "usage": USAGE}).encode()
    reply = request(CHAT).read(body)
    assert (reply.tokens[:2], reply.text) == ((100, 20), "\ufffd \\ud83d \U0001f600 \ufffd")


CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": ""}
THINKING = {"type": "thinking_delta", "thinking": "Hm."}
SUMMARY = {"type": "thought_summary", "content": {"type": "text", "text": "Hm."}}


@pytest.mark.parametrize(
    ("path", "events", "seen"),
    [
        (CHAT, [chunk({"reasoning_content": "Hm."}), *STREAMS[CHAT][:3]], None),
        (MESSAGES, [*STREAMS[MESSAGES][:2], {"type": "content_block_delta", "delta": THINKING}], (100, 1)),
        (GEMINI, STREAMS[GEMINI][:1], (100, 0)),
        (INTERACTIONS, [{"event_type": "step.delta", "delta": SUMMARY}, STREAMS[INTERACTIONS][0]], None),
        (
            RESPONSES,
            [
                STREAMS[RESPONSES][0],
                {"type": "response.reasoning_summary_text.delta", "item_id": "1", "delta": "Hm."},
                {"type": "response.output_text.delta", "item_id": "2", "delta": TEXT},
            ],
            None,
        ),
    ],
)
def test_a_stream_that_ends_early_says_what_was_seen(path, events, seen):
    reader = reader_for(path)
    reader.feed(b"".join(framed(events)))
    reply = reader.reply()
    assert (reply.tokens, reply.seen and reply.seen[:2], reply.pending) == (None, seen, False)
    assert (reply.text, reply.seen_bytes) == (TEXT, len(TEXT.encode()) + len("Hm."))


def test_a_responses_stream_that_ends_early_has_its_calls():
    reader = reader_for(RESPONSES)
    reader.feed(b"".join(framed([{"type": "response.output_item.added", "item": CALL}])))
    assert [call.name for call in reader.reply().calls] == ["f"]


@pytest.mark.parametrize(("path", "events"), [(CHAT, STREAMS[CHAT]), (MESSAGES, STREAMS[MESSAGES][:-1])])
def test_final_usage_counts_though_the_last_event_never_came(path, events):
    reader = reader_for(path)
    reader.feed(b"".join(framed(events)))
    assert not reader.done
    assert_is_the_reply(reader.reply())


@pytest.mark.parametrize("ending", ["", "/cancel"])
@pytest.mark.parametrize(("path", "key"), [(RESPONSES, "response"), (INTERACTIONS, "interaction")])
def test_a_background_replys_usage_comes_when_it_is_fetched(path, key, ending):
    queued = encode({"id": "r1", "status": "queued"})
    reply = request(path, background=True).read(queued)
    assert (reply.id, reply.pending, reply.tokens) == ("r1", True, None)

    def read(body):
        name, reader = fetched(f"{path}/r1{ending}")
        assert name == "r1"
        reader.feed(body)
        return reader.reply()

    assert read(queued).pending
    for body in encode(STREAMS[path][-1][key]), b"".join(framed(STREAMS[path])):
        assert (read(body).tokens[:2], read(body).pending) == ((100, 20), False)


@pytest.mark.parametrize("ending", ["", "/input_tokens", "/compact", "/r1/input_items"])
def test_other_paths_fetch_no_reply(ending):
    assert fetched(RESPONSES + ending) is None


def test_reasoning_reported_beside_the_completion_is_output():
    usage = USAGE | {"total_tokens": 130, "completion_tokens_details": {"reasoning_tokens": 10}}
    assert request(CHAT).read(encode({"usage": usage})).tokens.output == 30


def test_anthropics_compaction_is_added_to_the_usage():
    step = {"input_tokens": 100, "output_tokens": 20}
    usage = step | {"iterations": [step | {"type": "compaction"}, step | {"type": "message"}]}
    assert request(MESSAGES).read(encode({"usage": usage})).tokens[:2] == (200, 40)


def test_a_cost_is_taken_from_the_body_or_a_header_only_if_it_is_one():
    def cost(**usage):
        return request(CHAT).read(encode({"usage": USAGE | usage})).usd

    assert cost(cost=0.0012) == Decimal("0.0012")
    assert cost(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}) == Decimal("0.021")
    for junk in ("", "None", "NaN", "-1", "0.0", "inf", "1e999"):
        assert stated_cost({"x-litellm-response-cost": junk}) is None


def damaged(value, data):
    """The value with some parts replaced by JSON of another shape."""
    if data.draw(st.integers(0, 7)) == 7:
        return data.draw(st.sampled_from([None, -1, 1.5, True, "", "x", [], [[]], [{}], {}, {"type": []}]))
    if isinstance(value, dict):
        return {name: damaged(item, data) for name, item in value.items()}
    return [damaged(item, data) for item in value] if isinstance(value, list) else value


@settings(max_examples=300)
@given(st.sampled_from(list(STREAMS)), st.data())
def test_no_shape_of_request_or_reply_raises(path, data):
    events = [damaged(event, data) for event in STREAMS[path]]
    reader = reader_for(path)
    reader.feed(b"".join(framed(events)))
    reader.reply()
    for event in events:
        request(path).read(encode(event))
    body = damaged(BASES[path] | {"tools": [{"type": "function"}], "thinking": {"budget_tokens": 2000}}, data)
    try:
        sent = dialect_for(path)(encode(body), "localhost", path, False)
    except Unreadable:
        return
    if sent:
        sent.results()
        sent.rewrite(cap=50, say="Finish.", tools_off=True)


@callers(modes=["sync"])
def test_an_sdks_own_reply_object_is_read_off_the_wire(provider, caller):
    calls = [ToolCall("search", {"query": "a"})]
    provider.script = [Reply("Hi.", calls=calls, input_tokens=100, cached_tokens=30, output_tokens=20)]
    api = caller.api
    with api.client(provider.url, False) as client:
        reply = read_value(api.send(client, False, [api.user("Hello")], True, None, model=api.model))
    assert (reply.tokens[:3], reply.text, reply.model) == ((100, 20, 30), "Hi.", api.model)
    assert [call.name for call in reply.calls] == ["search"]


@pytest.mark.parametrize(
    "value",
    [
        {"text": "Hi.", "usage": {"input_tokens": 100, "output_tokens": 20}, "tool_calls": [{"name": "f"}]},
        {
            "output": {"message": {"content": [{"text": "Hi."}, {"toolUse": {"name": "f", "input": {}}}]}},
            "usage": {"inputTokens": 70, "cacheReadInputTokens": 30, "outputTokens": 20},
        },
        SimpleNamespace(
            content="Hi.",
            tool_calls=[{"name": "f", "args": {}, "id": "1"}],
            usage_metadata={"input_tokens": 100, "output_tokens": 20},
        ),
    ],
    ids=["simple", "converse", "langchain"],
)
def test_other_shapes_are_read_off_the_wire(value):
    reply = read_value(value)
    assert (reply.tokens[:2], reply.text, reply.calls[0].name) == ((100, 20), "Hi.", "f")


def test_any_other_value_is_rendered_by_its_content_and_a_generator_is_left_unread():
    class Plan:
        def __init__(self, step):
            self.step, self.me, self.lock = step, self, object()

    assert read_value(Plan(1)).text == read_value(Plan(1)).text != read_value(Plan(2)).text
    assert read_value({"a": 1, "b": 2}).text == read_value({"b": 2, "a": 1}).text != ""
    words = (word for word in "ab")
    read_value(words), read_value({"stream": words})
    assert list(words) == ["a", "b"]


def test_groqs_own_field_for_a_streams_usage_is_read():
    reader = reader_for(CHAT)
    reader.feed(b"".join(framed([chunk({}, "stop") | {"x_groq": {"usage": USAGE}}])))
    assert reader.reply().tokens[:2] == (100, 20)
