"""Admission always makes progress or waits: it never goes round and round."""

import asyncio
import contextlib
import json
from collections import Counter

import openai
import pytest

from loopbound import Budget, BudgetExceeded, ToolRule, bounded_tool
from loopbound.adapter import ModelStep
from loopbound.calls.call import Call
from loopbound.calls.hold import Hold
from loopbound.state.effects import Wait
from loopbound.testing import never_finishes, repeats, verbose
from tests.core.agents import HI, schema, search

MOST_ROUNDS = 12
BOUNDS = {
    "calls": ({"model_calls": 3}, never_finishes()),
    "money": ({"usd": 0.02}, verbose(300)),
    "loop": ({}, repeats()),
    "tools": ({"tools": {"search": ToolRule(calls=2)}}, never_finishes()),
    "context": ({"context_tokens": 600}, verbose(100)),
}


class Spinning(BaseException):
    pass


@pytest.fixture
def rounds(monkeypatch):
    """Tries since anything last waited, for each call and each hold."""
    counts = Counter()

    def counted(method):
        def count(self, *args):
            counts[self] += 1
            if counts[self] > MOST_ROUNDS:
                raise Spinning
            return method(self, *args)

        return count

    for owner, name in ((Call, "raise_if_stopped"), (Hold, "take")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    wait = Wait.ado
    monkeypatch.setattr(Wait, "ado", lambda self: counts.clear() or wait(self))
    return counts


@pytest.mark.parametrize("governed", [False, True], ids=["bare", "adapter"])
@pytest.mark.parametrize("action", ["stop", "wrap_up", "escalate", "fail"])
@pytest.mark.parametrize("bound", BOUNDS)
def test_no_call_is_tried_again_and_again_without_a_wait(provider, rounds, bound, action, governed):
    limits, provider.script = BOUNDS[bound]
    answers = iter([True])
    budget = Budget(**limits, on_limit=action, approver=lambda request: next(answers, False))

    async def agent(client):
        messages = list(HI)

        def think():
            return client.chat.completions.create(model="gpt-4o", messages=messages, tools=[schema("search")])

        while True:
            reply = await (ModelStep("gpt-4o").acall(think) if governed else think())
            messages.append(reply.choices[0].message.model_dump(exclude_none=True))
            for call in reply.choices[0].message.tool_calls or ():
                # An ungoverned tool's result is first seen in the next request, which has been admitted once.
                tool = bounded_tool(search) if bound == "tools" else search
                result = tool(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})

    async def main():
        async with openai.AsyncOpenAI() as client:
            await agent(client)

    with contextlib.suppress(BudgetExceeded), budget.start() as run:
        asyncio.run(main())
    assert run.outcome.stop.bound in (*limits, "repeats")
