"""Gemini 4 spreads a long answer over several requests, and its cap is the total over all of them."""

import base64
import json
import uuid

import httpx
import pytest
from google import genai

from loopbound import Budget

PROMPT, ANSWER = 10, 150_000


class Gemini:
    """A character of the answer stands for a token."""

    def __init__(self, thinking=0):
        self.thinking, self.caps, self.usd = thinking, [], 0
        self.text = "".join(f"{n * 7919:x} " for n in range(30_000))
        self.written = {None: 0}
        http = httpx.Client(transport=httpx.MockTransport(self.answer))
        options = {"base_url": "http://127.0.0.1", "httpx_client": http}
        self.client = genai.Client(api_key="unused", http_options=options)

    def write(self, token, cap, most):
        start = self.written[token]
        end = max(start, min(ANSWER, cap, start + most))
        token = None if end == ANSWER else base64.b64encode(uuid.uuid4().hex.encode()).decode()
        self.written[token or "end"] = end
        self.caps.append(cap)
        self.usd += ((PROMPT + start) * 1.5 + (end - start) * 7.5) / 1e6
        return start, end, token, self.text[max(start - self.thinking, 0) : max(end - self.thinking, 0)]

    def answer(self, request):
        body, path = json.loads(request.content), request.url.path
        if path.endswith("countTokens"):
            return httpx.Response(200, json={"totalTokens": PROMPT})
        if path.endswith("interactions"):
            return httpx.Response(200, json=self.interaction(body))
        cap, is_stream = body["generationConfig"]["maxOutputTokens"], "stream" in path
        start, end, token, text = self.write(body.get("continuationToken"), cap, 32_768 << is_stream)
        reason = "STOP" if end == ANSWER else "MAX_TOKENS" if end >= cap else "CONTINUATION"
        candidate = {
            "content": {"parts": [{"text": text}]},
            "finishReason": reason,
            "continuationToken": token,
        }
        usage = {"promptTokenCount": PROMPT + start, "totalTokenCount": PROMPT + end}
        reply = json.dumps({"candidates": [candidate], "usageMetadata": usage})
        return httpx.Response(200, text=f"data: {reply}\n\n" if is_stream else reply)

    def interaction(self, body):
        cap = body["generation_config"]["max_output_tokens"]
        start, end, token, text = self.write(body.get("continuation_token"), cap, 65_536)
        return {
            "id": uuid.uuid4().hex,
            "status": "completed"
            if end == ANSWER
            else "incomplete"
            if end >= cap
            else "requires_continuation",
            "continuation_token": token,
            "steps": [{"type": "model_output", "content": [{"type": "text", "text": text}]}],
            "usage": {"total_input_tokens": PROMPT + start, "total_output_tokens": end - start},
        }

    def ask(self, how):
        model, config = "gemini-4-hydrogen", {"max_output_tokens": 200_000}
        if how == "interaction":
            reply = self.client.interactions.create(model=model, input="Prove it.", generation_config=config)
            return "".join(part.text for step in reply.steps for part in step.content)
        if how == "stream":
            chunks = self.client.models.generate_content_stream(
                model=model, contents="Prove it.", config=config
            )
            return "".join(chunk.text or "" for chunk in chunks)
        return self.client.models.generate_content(model=model, contents="Prove it.", config=config).text


EACH_WAY = pytest.mark.parametrize("how", ["plain", "stream", "interaction"])


@EACH_WAY
def test_a_long_answer_whose_bill_fits_arrives_whole(how):
    gemini = Gemini()

    outcome = Budget(usd=2).run(lambda: gemini.ask(how))

    assert outcome.value == gemini.text[:ANSWER]
    assert (outcome.status, outcome.hard) == ("complete", True)
    assert float(outcome.usage.usd) == pytest.approx(gemini.usd)


@EACH_WAY
def test_a_long_answer_stops_where_the_money_ends(how):
    gemini = Gemini()

    outcome = Budget(usd=1).run(lambda: gemini.ask(how))

    assert (outcome.stop.bound, outcome.hard) == ("usd", True)
    assert 0.85 < gemini.usd <= 1


def test_requests_that_are_all_thinking_are_no_loop_and_are_sent_unchanged():
    gemini = Gemini(thinking=140_000)

    outcome = Budget(usd=50).run(lambda: gemini.ask("plain"))

    assert (outcome.value, set(gemini.caps)) == (gemini.text[:10_000], {200_000})
