"""Models that httpx never sees are counted, and charged afterwards."""

import asyncio
from decimal import Decimal

from loopbound import Budget, Price, bounded_model, current_run
from tests.core.agents import aforever, forever, run_async


def local_model(calls, **reply):
    def model():
        calls.append(current_run().wrapping_up)
        return {"text": f"Reply {len(calls)}", "usage": {"input_tokens": 80, "output_tokens": 20}, **reply}

    return model


def test_calls_are_exact_and_the_run_is_not_hard():
    calls = []
    outcome = Budget(model_calls=7).run(forever(bounded_model(local_model(calls))))
    assert (len(calls), outcome.usage.tokens, outcome.hard) == (7, 700, False)


def test_an_async_model_is_counted():
    calls = []

    @bounded_model
    async def model():
        await asyncio.sleep(0)
        return local_model(calls)()

    assert run_async(Budget(model_calls=7), aforever(model)).stop.bound == "model_calls"
    assert len(calls) == 7


def test_the_dearest_call_so_far_is_held_for_the_next():
    calls = []
    outcome = Budget(tokens=350).run(forever(bounded_model(local_model(calls))))
    assert (len(calls), outcome.stop.bound) == (3, "tokens")


def test_a_named_model_is_priced():
    calls = []
    budget = Budget(usd="0.001", prices={"mine": Price(input=1, output=10)})
    outcome = budget.run(forever(bounded_model(local_model(calls), model="mine")))
    assert (len(calls), outcome.usage.usd) == (3, Decimal("0.00084"))


def test_an_unpriced_model_is_not_free_under_a_money_cap():
    calls = []
    outcome = Budget(usd=1).run(forever(bounded_model(local_model(calls, model="mystery"))))
    assert (len(calls), outcome.stop.bound) == (1, "unpriced")
    assert "mystery" in outcome.stop.detail


def test_a_reply_without_usage_is_estimated():
    usage = Budget().run(bounded_model(lambda: "Some words.")).usage
    assert (usage.estimated, usage.output_tokens) == (True, 11)


def test_the_function_can_tell_that_it_is_wrapping_up():
    calls = []
    outcome = Budget(model_calls=3, on_limit="wrap_up").run(forever(bounded_model(local_model(calls))))
    assert (calls, outcome.answer) == ([False, False, True], "Reply 3")


def test_outside_a_run_it_is_the_plain_function():
    assert bounded_model(lambda x: x + 1)(1) == 2
