"""What loopbound adds to a conversation stays in its place."""

import hashlib
import json
from itertools import pairwise

import httpx
import openai
import pytest

from loopbound import Budget, Decision, Repeats, trim_messages
from loopbound.testing import Reply, finishes, never_finishes
from tests.loops.agents import SCHEMA, Tool, chat
from tests.wire.sdks import Caller, assert_equals_bill, callers

TOOLS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]


def notes(provider):
    return [request.text.count("Budget note") for request in provider.requests]


def assert_only_grows(provider):
    for earlier, later in pairwise(provider.requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages


def carry_on(messages, shorten=list):
    with openai.OpenAI() as client:
        while True:
            reply = client.chat.completions.create(model="gpt-5", messages=shorten(messages), tools=TOOLS)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            call = message.tool_calls[0]
            result = {"role": "tool", "tool_call_id": call.id, "content": call.function.arguments}
            messages += [message.model_dump(exclude_none=True), result]


@callers(["chat", "responses", "anthropic", "gemini"], ["sync", "async-stream"])
def test_the_model_is_told_at_three_points_and_each_note_stays(provider, caller):
    provider.script = never_finishes()
    outcome = caller.run(Budget(model_calls=10, tell_model=True), provider.url, turns=20, tools=True)
    assert notes(provider) == [0] * 5 + [1] * 3 + [2, 3]
    assert "Half of the budget for this task is used. Left: 5 model calls." in provider.requests[5].text
    assert_only_grows(provider)
    assert_equals_bill(outcome, provider)


def test_the_cache_is_hit_as_well_as_without_notes(provider):
    def cost(caching, **options):
        provider.caching = caching
        before = provider.bill.usd
        provider.expire_cache()
        Budget(model_calls=10, **options).run(lambda: chat(Tool(lambda n: f"{n} " * 2000).offer))
        return provider.bill.usd - before

    provider.script = never_finishes()
    assert float(cost(True, tell_model=True) / cost(True)) < 1.01
    assert float(cost(True) / cost(False)) < 0.7


def test_money_is_told_with_the_calls_that_it_allows(provider):
    provider.script = lambda request: Reply(calls=never_finishes()(request).calls, output_tokens=1000)
    Budget(usd="0.20", tell_model=True).run(lambda: carry_on([{"role": "user", "content": "Go."}]))
    first = next(request.messages[-1].text for request in provider.requests if "Budget" in request.text)
    assert "Left: $0.09" in first
    assert "at the rate so far: 9." in first
    assert provider.bill.usd <= 0.2


@pytest.mark.parametrize(
    "budget", [Budget(model_calls=8), Budget(model_calls=8, tell_model=True, on_limit="warn")]
)
def test_nothing_is_told_unasked_or_in_shadow_mode(provider, budget):
    provider.script = finishes(after=7)
    budget.run(lambda: chat(Tool(str).offer))
    assert notes(provider) == [0] * 8


def test_one_shot_prompts_are_left_as_they_are(provider):
    with openai.OpenAI() as client, Budget(model_calls=8, tell_model=True).start():
        for n in range(8):
            client.chat.completions.create(
                model="gpt-5", messages=[{"role": "user", "content": f"Label {n}."}]
            )
    assert notes(provider) == [0] * 8


def test_a_note_moves_with_a_trimmed_history_and_is_given_afresh_once_it_is_gone(provider):
    def shorten(messages):
        return trim_messages(messages, 8, token_counter=lambda message: 1)

    provider.script = finishes(after=100)
    Budget(model_calls=20, tell_model=True).run(
        lambda: carry_on([{"role": "user", "content": "Go."}], shorten)
    )
    after_it = [
        [message.text.startswith("Budget") for message in request.messages][::-1].index(True)
        for request in provider.requests[10:15]
    ]
    assert after_it == [0, 2, 4, 0, 2]


def test_a_retried_request_carries_its_note_once(provider):
    busy = Reply(status=429, headers={"retry-after-ms": "1"})
    provider.script = lambda request: busy if request.number == 7 else finishes(after=7)(request)
    Budget(model_calls=12, tell_model=True).run(lambda: chat(Tool(str).offer))
    assert notes(provider) == [0] * 6 + [1] * 3


def test_a_note_that_the_provider_rejects_is_left_out(provider):
    provider.script = lambda r: Reply(status=400) if "Budget note" in r.text else finishes(after=7)(r)
    outcome = Budget(model_calls=8, tell_model=True).run(lambda: chat(Tool(str).offer))
    assert (outcome.value, sum(notes(provider)), outcome.usage.model_calls) == ("Done.", 1, 8)
    assert any("budget note" in warning for warning in outcome.warnings)


@pytest.mark.parametrize("repeats", [Repeats(), None])
def test_a_redirect_stays_in_its_place_through_a_second_pause(provider, tmp_path, repeats):
    provider.script = never_finishes()
    budget = Budget(
        model_calls=2, on_limit="escalate", store=f"sqlite:///{tmp_path}/runs.db", repeats=repeats
    )
    messages = [{"role": "user", "content": "Go."}]
    for decision in (
        None,
        Decision.redirect("Try the archive.", model_calls=2),
        Decision.grant(model_calls=2),
    ):
        assert budget.run(lambda: carry_on(messages), run_id="job", decision=decision).status == "paused"
    assert [request.text.count("archive") for request in provider.requests] == [0, 0, 1, 1, 1, 1]
    assert_only_grows(provider)


class Claude:
    """Signs its thinking with the messages before it, and turns down a history in which they have changed."""

    def __init__(self):
        self.statuses, self.texts = [], []
        self.client = httpx.Client(transport=httpx.MockTransport(self.answer))

    @staticmethod
    def sign(messages):
        text = json.dumps(messages).replace(', "cache_control": {"type": "ephemeral"}', "")
        return hashlib.sha256(text.encode()).hexdigest()

    def answer(self, request):
        messages = json.loads(request.content)["messages"]
        self.texts.append(request.content.decode())
        for at, message in enumerate(messages):
            first = message["content"][0]
            if isinstance(first, dict) and first.get("signature", own := self.sign(messages[:at])) != own:
                self.statuses.append(400)
                return httpx.Response(
                    400, json={"error": {"message": "Invalid `signature` in `thinking` block"}}
                )
        self.statuses.append(200)
        thinking = {"type": "thinking", "thinking": "", "signature": self.sign(messages)}
        use = {"type": "tool_use", "id": f"t{len(messages)}", "name": "search", "input": {"n": len(messages)}}
        return httpx.Response(
            200, json={"content": [thinking, use], "usage": {"input_tokens": 9, "output_tokens": 9}}
        )

    def work(self, history, steps):
        for _ in range(steps):
            marked = history[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}
            messages = [*history[:-1], {"role": "user", "content": [marked]}]
            body = {
                "model": "claude-sonnet-5",
                "max_tokens": 99,
                "messages": messages,
                "tools": [{"name": "search"}],
            }
            content = (
                self.client.post("http://127.0.0.1/v1/messages", json=body)
                .raise_for_status()
                .json()["content"]
            )
            result = {"type": "tool_result", "tool_use_id": content[1]["id"], "content": "ok"}
            history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def test_signed_thinking_stays_valid_while_cache_marks_move_and_a_later_run_recovers():
    claude, history = Claude(), [{"role": "user", "content": [{"type": "text", "text": "Go."}]}]
    budget = Budget(model_calls=8, tell_model=True)
    assert budget.run(lambda: claude.work(history, 8)).status == "complete"
    assert (claude.statuses, claude.texts[-1].count("Budget note")) == ([200] * 8, 2)

    outcome = budget.run(lambda: claude.work(history, 3))
    assert (outcome.status, outcome.usage.model_calls) == ("complete", 3)
    assert claude.statuses[8:] == [400, 200, 200, 200]
    assert claude.texts[-1].count('"signature"') == 2


def test_a_conversation_with_no_tools_is_told_too(provider):
    provider.script = never_finishes()
    Caller("chat").run(Budget(model_calls=4, tell_model=True), provider.url, turns=9)
    assert notes(provider) == [0, 0, 1, 2]
