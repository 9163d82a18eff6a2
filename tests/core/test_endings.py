"""Wrapping up, asking, failing, shadowing and verifying, in a hand-written loop."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from loopbound import (
    Budget,
    BudgetExceeded,
    Decision,
    RunFinished,
    ToolRule,
    bounded_tool,
    current_run,
    open_store,
)
from loopbound.testing import Reply, fails, finishes, never_finishes, never_parses, repeats, verbose
from tests.core.agents import HI, aask, ask, run_async, schema, search, tool_loop


def answering(script):
    return lambda request: script(request) if request.tools else "My best answer."


@pytest.mark.parametrize(("bound", "limit"), [("tokens", 20_000), ("output_tokens", 2000), ("usd", 0.05)])
def test_a_wrap_up_is_paid_from_inside_the_budget(provider, bound, limit):
    provider.script = answering(verbose(tokens=150))
    outcome = Budget(model_calls=None, on_limit={bound: "wrap_up"}, **{bound: limit}).run(tool_loop())
    assert (outcome.status, outcome.stop.bound, outcome.answer) == ("incomplete", bound, "My best answer.")
    assert limit * 0.5 < getattr(provider.bill, bound) <= limit


def test_a_wrap_up_that_fails_is_not_retried_and_the_stop_survives(provider):
    provider.script = lambda request: (repeats() if request.tools else fails(500))(request)
    outcome = Budget(on_limit="wrap_up").run(tool_loop())
    assert sum(not request.tools for request in provider.requests) == 1
    assert (outcome.stop.bound, outcome.answer, len(outcome.partial)) == ("repeats", None, 3)


def test_code_that_cannot_use_a_reply_without_tools_still_gets_the_answer(provider, client):
    provider.script = answering(never_finishes())

    def agent():
        while True:
            reply = client.chat.completions.create(model="gpt-4o", messages=HI, tools=[schema("search")])
            yield reply.choices[0].message.tool_calls[0]

    outcome = Budget(model_calls=3, on_limit="wrap_up").run(lambda: list(agent()))
    assert (provider.bill.calls, outcome.stop.bound, outcome.answer) == (3, "model_calls", "My best answer.")
    assert "TypeError" in outcome.warnings[-1]


def test_the_last_call_is_kept_for_the_agent_and_not_spent_inside_its_tool(provider, client):
    provider.script = answering(never_finishes())
    greedy = tool_loop(
        lambda query: [ask(client, messages=[{"role": "user", "content": str(n)}]) for n in range(99)]
    )
    outcome = Budget(model_calls=6, on_limit="wrap_up").run(greedy)
    assert (provider.bill.calls, outcome.answer) == (6, "My best answer.")
    assert provider.requests[-1].tool_results


def test_a_run_that_finishes_early_never_wraps_up(provider):
    provider.script = finishes(after=3)
    outcome = Budget(model_calls=5, on_limit="wrap_up").run(tool_loop())
    assert (outcome.status, outcome.value, outcome.answer) == ("complete", "Done.", None)


def test_a_yes_grants_the_bound_once_more(provider):
    provider.script = never_finishes()
    asked = []

    def approver(request):
        asked.append((request.bound, request.used, request.limit))
        return len(asked) == 1

    Budget(model_calls=3, on_limit="escalate", approver=approver).run(tool_loop())
    assert (provider.bill.calls, asked) == (6, [("model_calls", 3, 3), ("model_calls", 6, 6)])


def test_money_is_asked_for_before_a_reply_would_be_cut(provider):
    provider.script = lambda request: verbose(200)(request) if request.number < 12 else "Done."
    budget = Budget(usd="0.02", on_limit="escalate", approver=lambda request: Decision.grant(usd=1))
    assert budget.run(tool_loop()).value == "Done."


def test_many_threads_at_one_bound_ask_one_question(provider, client):
    provider.script = never_parses()
    asked = []

    def approver(request):
        asked.append(request)
        time.sleep(0.2)
        return Decision.grant(model_calls=18)

    with ThreadPoolExecutor(20) as pool:
        budget = Budget(model_calls=2, on_limit="escalate", approver=approver)
        outcome = budget.run(lambda: list(pool.map(lambda _: ask(client), range(20))))
    assert (outcome.status, len(asked), provider.bill.calls) == ("complete", 1, 20)


def test_a_sync_approver_does_not_block_the_event_loop(provider, aclient):
    def approver(request):
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, True), loops[0]).result(10)

    async def agent():
        loops.append(asyncio.get_running_loop())
        return [await aask(aclient), await aask(aclient)]

    loops = []
    assert (
        run_async(Budget(model_calls=1, on_limit="escalate", approver=approver), agent).status == "complete"
    )


def test_a_redirect_reaches_the_model(provider):
    provider.script = lambda request: "Done." if "Try the index." in request.text else repeats()(request)
    budget = Budget(on_limit={"repeats": "escalate"}, approver=lambda _: Decision.redirect("Try the index."))
    assert budget.run(tool_loop()).value == "Done."


@pytest.mark.parametrize(
    ("approver", "why"),
    [
        (lambda _: Decision.redirect("Hurry."), "granted no more model_calls"),
        (lambda _: Decision.grant(tokens=5), "granted no more model_calls"),
        (lambda _: "yes", "TypeError"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: Decision.abandon("too dear"), "too dear"),
    ],
)
def test_an_answer_that_does_not_raise_the_bound_stops_the_run(provider, approver, why):
    provider.script = never_finishes()
    outcome = Budget(model_calls=2, on_limit="escalate", approver=approver).run(tool_loop())
    assert (provider.bill.calls, outcome.status) == (2, "incomplete")
    assert why in outcome.stop.detail


def test_a_paused_run_continues_and_a_finished_one_does_not(provider):
    provider.script = finishes(after=4)
    budget, agent = Budget(checkpoint_every=2), tool_loop()
    outcome = budget.run(agent)
    assert budget.run(agent, run_id=outcome.run_id).status == "paused"
    calls = [provider.bill.calls]
    while outcome.status == "paused":
        outcome = budget.run(agent, run_id=outcome.run_id, decision=True)
        calls.append(provider.bill.calls)
    assert (calls, outcome.value, outcome.usage.usd) == ([2, 4, 5], "Done.", provider.bill.usd)
    with pytest.raises(RunFinished):
        budget.run(agent, run_id=outcome.run_id)


def test_each_undo_step_runs_once_and_each_failure_is_reported(provider, client):
    undone = []

    async def remove_branch():
        undone.append("branch")

    def agent():
        current_run().undo(remove_branch)
        current_run().undo(lambda: 1 / 0)
        Budget().run(lambda: current_run().undo(lambda: undone.append("child's file")))
        ask(client)

    with pytest.raises(BudgetExceeded) as caught:
        Budget(model_calls=0, on_limit="fail").run(agent)
    outcome = caught.value.outcome
    assert (outcome.status, outcome.partial, undone) == ("failed", None, ["child's file", "branch"])
    assert "Undo step 2 (<lambda>) failed: ZeroDivisionError" in outcome.warnings[0]
    Budget(model_calls=0).run(agent)
    assert len(undone) == 2


def test_a_shadow_bound_sits_beside_a_real_one(provider):
    provider.script = never_finishes()
    outcome = Budget(model_calls=5, usd=0.0001, seconds=0, on_limit={"usd": "warn", "seconds": "warn"}).run(
        tool_loop()
    )
    assert [request.cap for request in provider.requests] == [None] * 5
    assert [warning.split(".")[0].split()[-1] for warning in outcome.warnings] == ["usd", "seconds"]


def test_what_a_verifier_spends_comes_from_the_budget(provider, client):
    async def judge(value):
        return ask(client) == value

    assert Budget(model_calls=2, verifier=judge).run(lambda: ask(client)).verified
    outcome = Budget(model_calls=1, verifier=judge).run(lambda: ask(client))
    assert (outcome.stop.bound, outcome.verified, provider.bill.calls) == ("model_calls", False, 3)


def test_a_rejected_result_is_the_partial_work():
    outcome = Budget(verifier=lambda value: value > 5 or "too small").run(lambda: 3)
    assert (outcome.status, outcome.value, outcome.partial) == ("incomplete", None, 3)
    with pytest.raises(TypeError):
        Budget(verifier=lambda value: value > 5).run(lambda: "the verifier's own bug")


def test_a_verifier_can_check_each_tool_result_or_each_checkpoint(provider):
    provider.script = never_finishes()
    budget = Budget(verifier=lambda result: "poison" not in result, verify_at={"tool"})
    outcome = budget.run(tool_loop(lambda query: "poison" if provider.bill.calls == 3 else search(query)))
    assert (outcome.stop.bound, provider.bill.calls) == ("verifier", 3)
    provider.reset()
    budget = Budget(verifier=lambda work: len(work) < 5, verify_at={"checkpoint"}, checkpoint_every=2)
    assert (budget.run(tool_loop()).stop.bound, provider.bill.calls) == ("verifier", 6)


def test_the_engineer_gets_figures_and_the_end_user_gets_none_of_the_internals(provider):
    provider.script = never_finishes()
    outcome = Budget(model_calls=3).run(tool_loop())
    assert "3 of 3 model calls" in outcome.summary()
    message = outcome.user_message(contact="help@example.com")
    assert all(part in message for part in ("could not be finished", "3 steps", "help@example.com"))
    assert not any(part in message for part in ("$", "token", "Budget", "search", outcome.run_id))


def test_listeners_hear_the_run_and_cannot_break_it(provider, caplog):
    provider.script = never_finishes()
    heard = []

    def listener(event):
        heard.append(event.kind)
        raise RuntimeError("a listener's bug")

    outcome = Budget(model_calls=2, on_event=listener).run(tool_loop())
    steps = ["model_call", "tool_call", "model_call", "nearly_used", "tool_call"]
    assert (heard, provider.bill.calls) == (["run_started", *steps, "stopped", "run_ended"], 2)
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert (record.run_id, record.bound, record.limit, record.used) == (outcome.run_id, "model_calls", 2, 2)


def test_an_async_listener_hears_the_end(provider, aclient):
    heard = []

    async def listener(event):
        await asyncio.sleep(0)
        heard.append(event.kind)

    provider.script = [Reply("Hello.")]
    run_async(Budget(on_event=listener), lambda: aask(aclient))
    Budget(on_event=listener).run(int)
    assert heard == ["run_started", "model_call", "run_ended", "run_started", "run_ended"]


def test_an_operators_no_is_not_overruled_when_the_run_is_resumed():
    paid = []
    pay = bounded_tool(lambda: paid.append(1), name="pay")
    budget = Budget(tools={"pay": ToolRule(approve=True)})
    run_id = budget.run(pay).run_id
    open_store().answer(run_id, False)
    assert (budget.run(pay, run_id=run_id, decision=True).status, paid) == ("incomplete", [])


def test_a_summary_counts_one_call_in_the_singular(provider, client):
    assert "(1 model call, 0 tool calls, " in Budget().run(lambda: ask(client)).summary()


def test_a_frozen_error_passes_through_a_run():
    @dataclass(frozen=True)
    class Frozen(Exception):
        order: int

    def fail():
        raise Frozen(42)

    async def afail():
        fail()

    with pytest.raises(Frozen):
        Budget().run(fail)
    with pytest.raises(Frozen):
        asyncio.run(Budget().arun(afail))
