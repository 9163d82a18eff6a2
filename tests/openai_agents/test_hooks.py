"""The one line sits beside the user's own code, and never gives a run without bounds."""

import asyncio
import contextvars
import inspect
import subprocess
import sys
from pathlib import Path

import agents.run
import pytest
from agents import Agent, RunHooks, Runner, Usage, UserError
from agents.lifecycle import RunHooksBase

import loopbound
from loopbound import Budget, current_run
from loopbound.testing import Reply, ToolCall, finishes
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import Scripted, agent_on, arun, call, run, search_tool, stopped, streamed_or_not

HOOKS = [name for name in vars(RunHooksBase) if name.startswith("on_")]


def recorder(seen):
    def hook(name):
        async def record(self, *arguments, **keywords):
            seen.append((name, len(arguments), *keywords))

        return record

    return type("Recorder", (RunHooksBase,), {name: hook(name) for name in HOOKS})()


@streamed_or_not
def test_the_users_own_hooks_hear_all_that_they_would(provider, stream):
    def heard(wrap):
        seen = []
        run(triage, hooks=wrap(recorder(seen)), stream=stream)
        return seen

    handoff = Reply(calls=[ToolCall("transfer_to_researcher", {})])
    provider.script = lambda request: finishes(after=2)(request) if "search" in request.tools else handoff
    triage = agent_on(provider, "triage", tools=[], handoffs=[agent_on(provider)])
    seen = heard(lambda own: BudgetHooks(Budget(), hooks=own))
    assert seen == heard(lambda own: own)
    assert {name for name, *_ in seen} == set(HOOKS)


def test_options_can_be_functions_of_the_call(provider):
    seen, agent = [], agent_on(provider)
    hooks = BudgetHooks(Budget(), tenant=lambda call: seen.append(tuple(call)) or call.context["tenant"])
    run(agent, hooks=hooks, context={"tenant": "acme"})
    assert seen == [(agent, "Go.", {"tenant": "acme"})]


@streamed_or_not
def test_a_bad_option_is_an_error_before_anything_is_sent(provider, stream):
    with pytest.raises(ValueError, match="tenant"):
        run(agent_on(provider), hooks=BudgetHooks(Budget(tenant_usd=1)), stream=stream)
    assert provider.bill.calls == 0


@streamed_or_not
def test_nothing_is_left_in_the_callers_context(provider, stream):
    async def values_after_a_run():
        await arun(agent_on(provider), hooks=BudgetHooks(Budget()), stream=stream)
        about_the_caller = ("loopbound_lineage", "loopbound_taken")  # who it is, and no part of a run
        values = {variable.name: value for variable, value in contextvars.copy_context().items()}
        ours = [
            value for name, value in values.items() if "loopbound" in name and name not in about_the_caller
        ]
        return current_run(), list(filter(None, ours))

    provider.script = finishes(after=1)
    assert asyncio.run(values_after_a_run()) == (None, [])


@streamed_or_not
def test_a_model_in_the_process_is_counted(stream):
    calls = ([call("search", n, query=f"q{n}")] for n in range(9))
    model = Scripted(calls, Usage(input_tokens=100, output_tokens=20, total_tokens=120))
    agent = Agent(name="researcher", model=model, tools=[search_tool()])
    outcome = stopped(agent, hooks=BudgetHooks(Budget(model_calls=3)), stream=stream).outcome
    assert (model.calls, outcome.usage.tokens, outcome.usage.estimated, outcome.hard) == (
        3,
        360,
        False,
        False,
    )
    assert outcome.usage_by["researcher"].tool_calls == 3


@streamed_or_not
def test_a_model_that_reports_no_usage_is_not_free(stream):
    hooks = BudgetHooks(Budget())
    run(Agent(name="writer", model=Scripted(["Done."])), hooks=hooks, stream=stream)
    assert (hooks.outcome.usage.tokens > 0, hooks.outcome.usage.estimated) == (True, True)


@streamed_or_not
def test_hooks_hidden_inside_other_hooks_are_an_error(provider, stream):
    hidden = BudgetHooks(Budget())

    class Forwarding(RunHooks):
        async def on_llm_start(self, *arguments):
            await hidden.on_llm_start(*arguments)

    with pytest.raises(UserError, match="hooks=BudgetHooks"):
        run(agent_on(provider), hooks=Forwarding(), stream=stream)
    assert provider.bill.calls == 0


def test_hooks_in_the_wrong_place_are_an_error():
    with pytest.raises(TypeError, match="hooks"):
        Agent(name="researcher", hooks=BudgetHooks())
    with pytest.raises(TypeError, match="RunHooks"):
        BudgetHooks(hooks=[RunHooks()])


def test_after_unpatch_old_hooks_refuse_and_new_ones_work(provider):
    old = BudgetHooks(Budget(model_calls=0))
    loopbound.unpatch()
    with pytest.raises(UserError, match="unpatch"):
        run(agent_on(provider), hooks=old)
    with pytest.raises(loopbound.BudgetExceeded):
        asyncio.run(Runner.run(agent_on(provider), "Go.", hooks=BudgetHooks(Budget(model_calls=0))))
    assert provider.bill.calls == 0


def test_the_default_of_max_turns_is_plain_outside_a_run_and_after_unpatch(provider):
    BudgetHooks()
    assert type(run(agent_on(provider)).max_turns) is int
    loopbound.unpatch()
    methods = (Runner.run, Runner.run_sync, Runner.run_streamed)
    defaults = [inspect.signature(method).parameters["max_turns"].default for method in methods]
    assert {type(each) for each in (*defaults, agents.run.DEFAULT_MAX_TURNS)} == {int}


def test_importing_without_the_sdk_names_the_extra():
    code = "import sys; sys.modules['agents'] = None; import loopbound_openai_agents"
    assert (
        "loopbound[openai-agents]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_the_example_shows_both_bills():
    example = Path(__file__).parents[2] / "examples" / "openai_agents_limit.py"
    shown = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert "Without loopbound: billed 110 calls" in shown
    assert "With loopbound: billed 10 calls" in shown
