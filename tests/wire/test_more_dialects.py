"""Cohere's first version and the embeddings of Bedrock, Ollama and Cohere, on sample bodies. And junk."""

import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbound import Budget
from loopbound.dialects.base import Unreadable
from loopbound.dialects.paths import dialect_for
from loopbound.testing._framing import AWS_EVENTS, LINES, NAMED_EVENTS

BILLED = {"meta": {"billed_units": {"input_tokens": 7, "output_tokens": 20}}}


def post(path, body, **reply):
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, **reply)

    client = httpx.Client(transport=httpx.MockTransport(answer))
    return Budget(output_tokens=50).run(lambda: client.post(f"http://127.0.0.1{path}", json=body)), sent[0]


@pytest.mark.parametrize("stream", [False, True])
def test_coheres_first_version_is_capped_and_settled(stream):
    events = [
        {"event_type": "text-generation", "text": "Hi"},
        {"event_type": "stream-end", "response": BILLED},
    ]
    reply = {"content": b"".join(map(LINES.frame, events))} if stream else {"json": BILLED}

    outcome, sent = post("/v1/chat", {"model": "command-r", "message": "Hello", "stream": stream}, **reply)

    assert (sent["max_tokens"], outcome.usage.tokens, outcome.hard) == (50, 27, True)


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (
            "/model/amazon.titan-embed-text-v2:0/invoke",
            {"inputText": "Hello"},
            {"json": {"inputTextTokenCount": 7}},
        ),
        (
            "/model/cohere.embed-english-v3/invoke",
            {"texts": ["Hello"]},
            {"headers": {"x-amzn-bedrock-input-token-count": "7"}},
        ),
        ("/api/embed", {"model": "nomic-embed-text", "input": "Hello"}, {"json": {"prompt_eval_count": 7}}),
        ("/v2/embed", {"model": "embed-v4.0", "texts": ["Hello"]}, {"json": BILLED}),
    ],
)
def test_an_embedding_costs_tokens_and_no_call(path, body, reply):
    outcome, sent = post(path, body, **reply)

    assert (sent, outcome.usage.model_calls, outcome.usage.tokens, outcome.hard) == (body, 0, 7, True)


NAMES = """
usage output message content toolUse toolResult text tool_calls function delta type done response
meta billed_units inputTokens outputTokens contentBlockDelta contentBlockStart start metadata
messageStop bytes outputs messages role toolConfig tools inferenceConfig options images image source
cachePoint cacheDetails event_type amazon-bedrock-invocationMetrics choices index thinking
"""
names = st.sampled_from(NAMES.split())
leaves = (
    st.none()
    | st.booleans()
    | st.integers(-1, 10**15)
    | st.sampled_from(["", "user", "assistant", "message-end"])
)
junk = st.dictionaries(
    names,
    st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3)
    ),
    max_size=5,
)
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("path", "body", "framing"),
    [
        ("/model/m/converse-stream", {"messages": []}, AWS_EVENTS),
        ("/model/meta.llama/invoke-with-response-stream", {"prompt": "Hello"}, AWS_EVENTS),
        ("/api/chat", {"model": "m", "messages": HELLO}, LINES),
        ("/v2/chat", {"model": "m", "messages": HELLO}, NAMED_EVENTS),
        ("/v1/images/generations", {}, LINES),
    ],
)
@settings(max_examples=40)
@given(data=junk, noise=st.binary(max_size=40))
def test_no_shape_of_request_or_reply_raises(path, body, framing, data, noise):
    with suppress(Unreadable):
        if odd := dialect_for(path, headers={"user-agent": "ollama-python"})(
            json.dumps(body | data).encode(), "", path, False
        ):
            odd.results()
            odd.rewrite(cap=20, say="Stop.", tools_off=True)
    request = dialect_for(path, headers={"user-agent": "ollama-python"})(
        json.dumps(body).encode(), "", path, False
    )
    request.read(json.dumps(data).encode())
    reader = request.reader()
    stream = b"".join(framing.frame({name: value}) for name, value in data.items()) + noise

    assert reader.feed(stream[:9]) + reader.feed(stream[9:]) + reader.flush() == stream
    reader.reply()
