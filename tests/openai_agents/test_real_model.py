"""An agent on a real model stops at each bound, and its usage is the server's."""

from decimal import Decimal

import pytest
from agents import Agent, ModelSettings, RunHooks, Runner, output_guardrail

from loopbound import Budget, Price
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import model_at, stopped


@pytest.mark.parametrize(
    ("bound", "limit"), [("model_calls", 3), ("tokens", 600), ("usd", Decimal("0.006")), ("seconds", 3)]
)
def test_a_writer_that_is_never_satisfied_stops(real_model, bound, limit):
    reported = []

    class Meter(RunHooks):
        async def on_llm_end(self, context, agent, response):
            reported.append(response.usage)

    @output_guardrail
    async def rewrite_for_ever(context, agent, output):
        while True:
            await Runner.run(writer, f"Name colour number {len(reported)}.", hooks=Meter())

    writer = Agent(
        "writer", model=model_at(real_model, "chat", "smol"), model_settings=ModelSettings(max_tokens=8)
    )
    limits = {"model_calls": None, "repeats": None, bound: limit}
    hooks = BudgetHooks(Budget(prices={"smol": Price(input=10, output=10)}, **limits), hooks=Meter())
    outcome = stopped(
        writer.clone(output_guardrails=[rewrite_for_ever]), "Name a colour.", hooks=hooks
    ).outcome
    assert (outcome.status, outcome.stop.bound) == ("incomplete", bound)
    if bound != "seconds":  # the deadline cuts a call off, which is then charged its hold
        usage = outcome.usage
        assert 0 < getattr(usage, bound) <= limit
        assert (usage.model_calls, usage.estimated) == (len(reported), False)
        assert usage.input_tokens == sum(each.input_tokens for each in reported)
        assert usage.output_tokens == sum(each.output_tokens for each in reported)
