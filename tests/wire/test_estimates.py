"""The input estimate is an upper bound, whatever is done to a history."""

import json
import random
import re
from unicodedata import normalize

import pytest

from loopbound.dialects.paths import dialect_for
from loopbound.state.prompt_memory import PromptMemory
from tests.wire.bodies import CHAT, RESPONSES, request

WORDS = ["the ", "international ", "7 1 4 ", "\ufdfa", "漢字", "\n", '"quoted" ', "ab"]


def histories(seed, steps, words=WORDS):
    """Request fields from three agents that append, edit, trim and change their tools."""
    pick = random.Random(seed)

    def text():
        return "".join(pick.choices(pick.sample(words, 2), k=pick.choice([1, 5, 30])))

    def tool():
        schema = {"type": "object", "properties": {"a": {"type": "string"}}}
        function = {"name": f"f{pick.randrange(99)}", "description": text(), "parameters": schema}
        return {"type": "function", "function": function}

    agents = [
        {"messages": [{"role": role, "content": text()} for role in ("system", "user")]} for _ in range(3)
    ]
    for _ in range(steps):
        agent = pick.choice(agents)
        messages, move = agent["messages"], pick.randrange(9)
        if move == 0:
            message = pick.choice(messages)
            at = pick.randrange(len(message["content"]))
            message["content"] = (
                message["content"][:at] + text() + message["content"][at + pick.randrange(9) :]
            )
        elif move == 1 and len(messages) > 3:
            del messages[1:3]
        elif move == 2 and messages[0]["role"] == "system":
            del messages[0]
        elif move == 3:
            agent["tools"] = [tool() for _ in range(pick.randrange(1, 4))]
        elif move == 4 and "tools" in agent:
            if not agent.pop("tool_choice", None):
                agent["tool_choice"] = "none"
        else:
            messages += [{"role": role, "content": text()} for role in ("assistant", "user")]
        yield agent


def tokens_in(fields):
    """A harsh server: NFKC, a token a byte but for long words, a default system prompt and a tool prompt."""
    messages = fields["messages"]
    text = "".join(f"<{message['content']}>" for message in messages)
    text += "" if messages[0]["role"] == "system" else "." * 80
    if "tools" in fields and "tool_choice" not in fields:
        text += "." * 300 + json.dumps(fields["tools"], ensure_ascii=False, separators=(",", ":"))
    return len(re.findall(rb"(?s)[a-z]{4}|.", normalize("NFKC", text).encode()))


@pytest.mark.parametrize("escaped", [False, True])
def test_the_estimate_is_never_too_low(escaped):
    for seed in range(30):
        memory = PromptMemory()
        for step, fields in enumerate(histories(seed, 60)):
            body = json.dumps(fields | {"model": "local"}, ensure_ascii=escaped).encode()
            prompt = dialect_for(CHAT)(body, "localhost", CHAT, False).prompt
            estimate, truth = memory.estimate(prompt), tokens_in(fields)
            assert truth <= estimate.tokens <= PromptMemory().estimate(prompt).tokens, (seed, step)
            memory.learn(prompt, estimate, None if step % 11 == 5 else truth)


def send(memory, *texts, reported=None):
    prompt = request(CHAT, messages=[{"role": "user", "content": text} for text in texts]).prompt
    estimate = memory.estimate(prompt)
    memory.learn(prompt, estimate, reported)
    return estimate


def test_each_of_several_agents_is_estimated_from_its_own_last_report():
    memory = PromptMemory()
    assert send(memory, "a" * 9000, reported=2000).loose
    send(memory, "b" * 9000, reported=3000)
    send(memory, "a" * 9000, "lost")
    estimate = send(memory, "a" * 9000, "lost", "more")
    assert 2000 < estimate.tokens < 2100
    assert not estimate.loose


def test_a_conversation_keeps_its_thread_and_a_like_question_gets_a_new_one():
    memory = PromptMemory()
    first = send(memory, "Classify item 1").conversation
    assert send(memory, "Classify item 10").conversation != first
    assert send(memory, "Classify item 2").conversation != first
    assert send(memory, "Classify item 1").conversation == first
    assert send(memory, "Classify item 1", "Again").conversation == first


def test_a_history_on_the_server_grows_the_estimate_and_keeps_its_thread():
    memory, first = PromptMemory(), request(RESPONSES, previous_response_id="1").prompt
    before = memory.estimate(first)
    memory.learn(first, before, 90_000)
    after = memory.estimate(request(RESPONSES, previous_response_id="2").prompt)
    assert after.tokens > 90_000
    assert after.conversation == before.conversation


def test_old_prompts_are_forgotten():
    memory = PromptMemory()
    threads = [send(memory, f"item {n:03}").conversation for n in range(100)]
    assert send(memory, "item 000").conversation not in threads
