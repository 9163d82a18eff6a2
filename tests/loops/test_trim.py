"""Trimmed histories fit, keep what matters, and are accepted by the provider."""

import copy
import json

import anthropic
import openai
import pytest

from loopbound import Budget, testing, trim_messages
from tests.loops.agents import SCHEMA

SYSTEM = {"role": "system", "content": "Be brief."}
TASK = {"role": "user", "content": "Find it."}
GAP = {"role": "user", "content": "[gap]"}


def chat_turn(ids):
    calls = [{"id": id, "type": "function", "function": {"name": "search", "arguments": "{}"}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": "é" * 50} for id in ids]
    return [{"role": "assistant", "tool_calls": calls}, *results]


def responses_turn(ids):
    return [
        {"type": "reasoning", "id": f"rs_{ids[0]}", "summary": []},
        {"type": "message", "role": "assistant", "content": "Looking."},
        *({"type": "function_call", "call_id": id, "name": "search", "arguments": "{}"} for id in ids),
        *({"type": "function_call_output", "call_id": id, "output": "é" * 50} for id in ids),
    ]


def claude_turn(ids):
    calls = [{"type": "tool_use", "id": id, "name": "search", "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "é" * 50} for id in ids]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


def turns_of(make):
    return [make([f"call_{n}_{i}" for i in range(1 + n % 3)]) for n in range(6)]


def flat(turns):
    return [message for turn in turns for message in turn]


def size(messages):
    return sum(len(json.dumps(message, ensure_ascii=False).encode()) for message in messages)


@pytest.mark.parametrize("make", [chat_turn, responses_turn, claude_turn])
def test_at_every_size_the_most_whole_turns_that_fit_are_kept(make):
    turns = turns_of(make)
    history = [SYSTEM, TASK, *flat(turns)]
    before = copy.deepcopy(history)
    choices = [history] + [[SYSTEM, TASK, GAP, *flat(turns[n:])] for n in range(1, 6)]
    for limit in {0} | {size(choice) + step for choice in choices for step in (-1, 0, 1)}:
        expected = next((choice for choice in choices if size(choice) <= limit), choices[-1])
        assert trim_messages(history, limit, marker="[gap]") == expected
    assert history == before


@pytest.mark.parametrize("limit", [0, 1500, 2500])
def test_each_api_accepts_a_trimmed_history(provider, limit):
    def trimmed(make):
        history = [TASK, *flat(turns_of(make))]
        short = trim_messages(history, limit)
        assert len(short) < len(history)
        return short

    with openai.OpenAI() as client:
        client.chat.completions.create(model="gpt-4o", messages=trimmed(chat_turn))
        client.responses.create(model="gpt-4o", input=trimmed(responses_turn))
    with anthropic.Anthropic() as client:
        client.messages.create(model="claude-haiku-4-5", max_tokens=50, messages=trimmed(claude_turn))
    assert provider.bill.calls == 3


@pytest.mark.parametrize(("limit", "bound"), [(2000, "model_calls"), (10**6, "context_tokens")])
def test_an_agent_that_trims_its_sdk_objects_stays_under_context_tokens(provider, limit, bound):
    provider.script = testing.never_finishes(calls=2)
    tools = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]

    def agent():
        messages = [SYSTEM, TASK]
        with openai.OpenAI() as client:
            while True:
                messages = trim_messages(messages, limit)
                reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
                messages.append(message := reply.choices[0].message)
                messages += [
                    {"role": "tool", "tool_call_id": c.id, "content": "x" * 400} for c in message.tool_calls
                ]

    assert Budget(model_calls=25, context_tokens=4000).run(agent).stop.bound == bound
    assert all(request.text.count("left out") <= 1 for request in provider.requests)


def test_the_latest_question_and_later_instructions_are_kept():
    old, new, last = turns_of(chat_turn)[:3]
    rule, question = {"role": "developer", "content": "No guessing."}, {"role": "user", "content": "And now?"}
    trimmed = trim_messages([TASK, *old, rule, question, *new, *last], 0, marker="[gap]")
    assert trimmed == [TASK, GAP, rule, question, GAP, *last]


def test_ids_that_a_server_uses_again_do_not_join_turns():
    turn = chat_turn(["call_0"])
    assert trim_messages([TASK, *turn * 5], 0, marker="[gap]") == [TASK, GAP, *turn]


def test_a_token_counter_replaces_the_bytes():
    said = [{"role": "assistant", "content": str(n)} for n in range(10)]
    assert trim_messages([TASK, *said], 5, token_counter=lambda _: 1, marker="[gap]") == [
        TASK,
        GAP,
        *said[-3:],
    ]


def test_an_empty_history_stays_empty():
    assert trim_messages([], 0) == []


@pytest.mark.parametrize(
    ("messages", "limit", "says"),
    [("Hello", 10, "list of messages"), ([TASK, "Hello"], 10, r"messages\[1\]"), ([TASK], -1, "0 or more")],
)
def test_bad_input_is_named(messages, limit, says):
    with pytest.raises((TypeError, ValueError), match=says):
        trim_messages(messages, limit)
