"""The side doors through which a crew calls models and tools."""

import asyncio
import contextlib
import json

import openai
import pytest
from crewai import BaseLLM
from crewai.tools import BaseTool, tool

from loopbound import Breaker, Budget, ToolRule
from loopbound.testing import Reply, ToolCall, finishes, never_finishes, never_parses
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import agent, crew, llm, needs, stopped, task


def fake_model():
    class InProcess(BaseLLM):  # defined after the patches went in
        asked: int = 0

        def call(self, messages, *args, **kwargs):
            self.asked += 1
            self._track_token_usage_internal({"prompt_tokens": 100, "completion_tokens": 20})
            return f'Thought: look\nAction: search\nAction Input: {{"query": "topic {self.asked}"}}'

        async def acall(self, *args, **kwargs):
            return self.call(*args, **kwargs)

        def supports_function_calling(self):
            return False

    return InProcess(model="gpt-4o")


def test_a_model_that_sends_nothing_is_counted_with_its_usage_and_its_text_tool_calls(provider):
    callback = BudgetCallback(Budget(model_calls=4))
    model = fake_model()
    outcome = stopped(provider, callback.attach(crew(task(by=agent(llm=model)))).kickoff)
    usage = outcome.usage
    assert (model.asked, usage.model_calls, usage.tokens, usage.tool_calls) == (4, 4, 480, 4)
    assert (provider.bill.calls, outcome.hard, usage.estimated) == (0, False, False)


def test_an_async_call_of_such_a_model_counts_once():
    BudgetCallback()
    model = fake_model()

    async def keep_asking():
        while model.asked < 100:
            with contextlib.suppress(Exception):
                await model.acall("Again.")

    outcome = asyncio.run(Budget(model_calls=3).arun(keep_asking))
    assert (model.asked, outcome.usage.model_calls, outcome.usage.tokens) == (3, 3, 360)


def test_a_tool_cap_holds_for_a_model_that_calls_tools_in_text(provider):
    bounded = BudgetCallback(Budget(tool_calls=2)).attach(crew(task(by=agent(llm=fake_model()))))
    outcome = stopped(provider, bounded.kickoff)
    assert (outcome.stop.bound, str(outcome.partial["steps"]).count("found ")) == ("tool_calls", 2)


@pytest.mark.parametrize(
    "options",
    [{"model": "anthropic/claude-sonnet-4-5"}, {"api": "responses"}],
    ids=["anthropic", "responses"],
)
def test_other_apis_are_bounded(provider, options):
    provider.script, model = never_finishes(), llm(**options)
    bounded = BudgetCallback(Budget(model_calls=3)).attach(
        crew(*[task(by=agent(llm=model)) for _ in range(4)])
    )
    outcome = stopped(provider, bounded.kickoff)
    assert (provider.bill.calls, outcome.usage.usd) == (3, provider.bill.usd)


def test_the_crews_planner_spends_from_the_budget(provider):
    plan = json.dumps(
        {"list_of_plans_per_task": [{"task_number": 1, "task": "Research.", "plan": "Search."}]}
    )
    provider.script = lambda request: never_finishes()(request) if request.tools else plan
    bounded = BudgetCallback(Budget(model_calls=3)).attach(crew(planning=True, planning_llm=llm()))
    outcome = stopped(provider, bounded.kickoff)
    assert (provider.bill.calls, outcome.usage_by["researcher"].model_calls) == (3, 2)


def test_the_steps_of_an_agents_plan_are_bounded(provider):
    steps = [{"step_number": n, "description": f"Search {n}.", "depends_on": []} for n in (1, 2)]
    plan = json.dumps({"plan": "Search twice.", "steps": steps, "ready": True})
    provider.script = lambda request: never_finishes()(request) if "search" in request.tools else plan
    planner = agent(planning_config=needs("crewai:PlanningConfig")())
    outcome = stopped(provider, BudgetCallback(Budget(model_calls=6)).attach(crew(task(by=planner))).kickoff)
    assert (provider.bill.calls, outcome.stop.bound) == (6, "model_calls")
    assert outcome.usage.tool_calls


def test_a_guardrail_written_in_words_spends_from_the_budget(provider):
    verdict = json.dumps({"valid": False, "feedback": "No sources."})
    provider.script = lambda request: "Notes." if request.tools else verdict
    bounded = BudgetCallback(Budget(model_calls=3)).attach(crew(task(guardrail="It must cite sources.")))
    assert (stopped(provider, bounded.kickoff).stop.bound, provider.bill.calls) == ("model_calls", 3)


def test_an_async_task_whose_guardrail_swallows_every_error_does_not_hang_the_crew(provider):
    client = openai.OpenAI()

    def insist(output):
        while not provider.cut_off:
            with contextlib.suppress(Exception):
                client.chat.completions.create(
                    model="gpt-4o", messages=[{"role": "user", "content": "Good?"}]
                )

    provider.script = never_parses()
    tasks = task(async_execution=True, guardrail=insist), task()
    stopped(provider, BudgetCallback(Budget(model_calls=4)).attach(crew(*tasks)).kickoff)
    assert provider.bill.calls == 4


def test_the_users_callbacks_and_hooks_still_run(provider):
    provider.script, seen = finishes(after=1), []

    def note(name):
        return lambda value: seen.append(name) or (value if name in ("before", "after") else None)

    hooks = needs("crewai.hooks.dispatch")
    points = [hooks.InterceptionPoint[name] for name in ("PRE_MODEL_CALL", "PRE_TOOL_CALL", "POST_TOOL_CALL")]
    noisy = crew(
        task(by=agent(step_callback=note("step")), callback=note("task")),
        task_callback=note("any task"),
        before_kickoff_callbacks=[note("before")],
        after_kickoff_callbacks=[note("after")],
    )
    with hooks.scoped_hooks({point: [note(point.value)] for point in points}):
        noisy.kickoff()
        without, seen[:] = list(seen), []
        BudgetCallback(Budget(seconds=60)).attach(noisy).kickoff()
    assert seen == without
    assert len(set(seen)) == 8


def test_clearing_or_hiding_crewais_hooks_does_not_lift_the_bounds(provider):
    provider.script = never_finishes()
    bounded = BudgetCallback(Budget(tool_calls=2)).attach(crew())
    hooks = needs("crewai.hooks.dispatch")
    hooks.clear_all()
    with hooks.scoped_hooks():
        assert stopped(provider, bounded.kickoff).stop.bound == "tool_calls"
    assert provider.bill.calls == 3


def test_a_tool_class_that_overrides_run_counts_once_under_the_name_the_model_sees(provider):
    runs = []

    class Lookup(BaseTool):
        name: str = "Look It Up"
        description: str = "Search for something."

        def run(self, *args, **kwargs):
            return super().run(*args, **kwargs)

        def _run(self, query: str) -> str:
            runs.append(query)
            return query

    provider.script = never_finishes()
    looking = crew(task(by=agent(tools=[Lookup()])))
    with pytest.raises(ValueError, match="'look_it_up'"):
        BudgetCallback(Budget(tools={"Look It Up": ToolRule(calls=2)})).attach(looking)
    stopped(provider, BudgetCallback(Budget(tools={"look_it_up": ToolRule(calls=2)})).attach(looking).kickoff)
    assert len(runs) == 2


def test_a_tool_failure_counts_as_an_error(provider):
    ToolFailure = needs("crewai.tools.tool_failure:ToolFailure")

    @tool
    def search(query: str) -> ToolFailure:
        """Search for something."""
        return ToolFailure(message="The index is down.")

    provider.script = never_finishes()
    budget = Budget(tools={"search": ToolRule(breaker=Breaker(failures=2, name="crewai index"))})
    outcome = stopped(provider, BudgetCallback(budget).attach(crew(task(by=agent(tools=[search])))).kickoff)
    assert (outcome.stop.bound, provider.requests[1].tool_results) == ("breaker", ["The index is down."])


def test_a_refused_tool_is_a_stop_also_where_tool_failures_raise(provider):
    provider.script = never_finishes()
    bounded = BudgetCallback(Budget(tool_calls=1)).attach(crew(task(by=agent(tool_failure_policy="raise"))))
    assert stopped(provider, bounded.kickoff).stop.bound == "tool_calls"


@pytest.mark.parametrize("owner", ["task", "agent"])
def test_a_wrap_up_that_a_guardrail_rejects_is_still_a_stop(provider, owner):
    provider.script = never_finishes()
    strict = {"guardrail": lambda output: (False, "Unfinished."), "guardrail_max_retries": 0}
    callback = BudgetCallback(Budget(model_calls=3, on_limit="wrap_up"))
    target = callback.attach(crew(task(**strict)) if owner == "task" else agent(**strict))
    outcome = stopped(provider, lambda: target.kickoff({} if owner == "task" else "Go."))
    assert (provider.bill.calls, outcome.stop.bound, bool(outcome.answer)) == (3, "model_calls", True)


def test_a_refusal_is_not_cached_as_the_tools_result(provider):
    provider.script = [Reply(calls=[ToolCall("search", {"query": "tides"})]), "Done."]
    cached = crew(cache=True)
    stopped(provider, BudgetCallback(Budget(tool_calls=0)).attach(cached).kickoff)
    provider.reset()
    BudgetCallback(Budget()).attach(cached).kickoff()
    assert provider.requests[-1].tool_results[-1].startswith("found ")


def test_a_callbacks_own_exception_passes_through(provider):
    provider.script = [Reply("Done.")]
    callback = BudgetCallback(Budget())
    with pytest.raises(KeyError, match="the user's bug"):
        callback.attach(crew(task(callback=lambda output: {}["the user's bug"]))).kickoff()
    assert callback.outcome.status == "failed"
