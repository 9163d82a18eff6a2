"""CrewAI's own limits stay in force where the user set them, and give way where not."""

import asyncio
import inspect
import time

import pytest
from crewai import Agent, Crew, Process, Task

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Reply, ToolCall, finishes, hangs, never_finishes, repeats
from loopbound_crewai import BudgetCallback, budget_from
from tests.crewai.kit import agent, crew, finished, llm, needs, starts_afresh, stopped, task

REPEAT_RULE = "crewai.utilities.agent_utils:check_repeated_tool_call"
both_ways = pytest.mark.parametrize(
    "start", [lambda it: it.kickoff(), lambda it: asyncio.run(it.akickoff())], ids=["sync", "async"]
)


def until_forced(request):
    return never_finishes()(request) if request.tools else "A forced guess."


def stuck_until_forced(request):
    return repeats()(request) if request.tools else "A forced guess."


@both_ways
def test_the_next_task_goes_on_from_a_forced_answer_and_the_outcome_says_so(provider, start):
    provider.script, callback = until_forced, BudgetCallback(Budget())
    output = start(callback.attach(crew(task(by=agent(max_iter=3)), task("Write.", agent(tools=[])))))
    assert (len(output.tasks_output), provider.bill.calls) == (2, 5)
    outcome = callback.outcome
    assert (outcome.status, outcome.stop.bound, outcome.stop.limit) == ("incomplete", "framework_limit", 3)


@both_ways
def test_told_to_stop_at_max_iter_a_crew_begins_no_further_task(provider, start):
    provider.script, budget = until_forced, Budget(on_limit={"framework_limit": "stop"})
    bounded = BudgetCallback(budget).attach(crew(task(by=agent(max_iter=3)), task("Never begun.")))
    outcome = stopped(provider, lambda: start(bounded))
    assert (outcome.status, outcome.stop.bound, outcome.stop.limit) == ("incomplete", "framework_limit", 3)
    assert (provider.bill.calls, finished(outcome)) == (4, ["A forced guess."])


def test_an_agents_own_kickoff_reports_its_forced_answer(provider):
    provider.script, callback = until_forced, BudgetCallback(Budget())
    assert callback.attach(agent(max_iter=2)).kickoff("Go.").raw == "A forced guess."
    assert callback.outcome.stop.bound == "framework_limit"


def test_an_answer_on_the_last_iteration_is_a_success(provider):
    provider.script = finishes(after=2)
    assert BudgetCallback(Budget()).attach(crew(task(by=agent(max_iter=3)))).kickoff().raw == "Done."


def test_max_iter_set_to_its_default_value_stays_in_force(provider):
    provider.script = until_forced
    (callback := BudgetCallback(Budget(model_calls=40))).attach(crew(task(by=agent(max_iter=25)))).kickoff()
    assert (callback.outcome.stop.bound, provider.bill.calls) == ("framework_limit", 26)


def test_the_default_max_iter_gives_way_in_the_copies_of_for_each(provider):
    provider.script = finishes(after=27)
    [output] = BudgetCallback(Budget(model_calls=40)).attach(crew()).kickoff_for_each([{}])
    assert (output.raw, provider.bill.calls) == ("Done.", 28)


@starts_afresh
def test_the_default_max_iter_is_back_once_the_run_is_over(provider):
    researcher = agent()
    BudgetCallback(Budget()).attach(crew(task(by=researcher))).kickoff()
    provider.reset()
    provider.script = until_forced
    assert (crew(task(by=researcher)).kickoff().raw, provider.bill.calls) == ("A forced guess.", 26)


def five_equal_calls(request):
    return Reply(calls=[ToolCall("search", {"query": "it"})] * 5) if request.tools else "A forced guess."


@both_ways
@pytest.mark.parametrize(
    ("script", "budget"), [(five_equal_calls, Budget()), (stuck_until_forced, Budget(repeats=None))]
)
def test_identical_calls_force_an_answer_as_they_do_alone(provider, start, script, budget):
    needs(REPEAT_RULE)
    provider.script, callback = script, BudgetCallback(budget)
    alone = start(crew()).raw, [each.tool_results for each in provider.requests]
    provider.reset()
    assert (start(callback.attach(crew())).raw, [each.tool_results for each in provider.requests]) == alone
    stop = callback.outcome.stop
    assert (alone[0], stop.bound, stop.limit) == ("A forced guess.", "framework_limit", 5)


def test_where_identical_calls_raise_both_kinds_of_handler_catch_it(provider):
    needs(REPEAT_RULE)
    provider.script = five_equal_calls
    strict = crew(task(by=agent(tool_failure_policy="raise")))
    with pytest.raises(needs("crewai.tools.tool_failure:ToolExecutionFailedError")) as caught:
        BudgetCallback(Budget()).attach(strict).kickoff()
    assert isinstance(caught.value, BudgetExceeded)
    assert (caught.value.outcome.status, caught.value.outcome.stop.bound) == ("incomplete", "framework_limit")


@pytest.mark.parametrize("budget", [None, Budget(on_limit={"framework_limit": "stop"})])
def test_where_crewais_limits_are_stops_loop_detection_judges_identical_calls(provider, budget):
    provider.script = lambda request: "Done." if request.tool_turns else five_equal_calls(request)
    callback = BudgetCallback(budget)
    assert (callback.attach(crew()).kickoff().raw, callback.outcome.status) == ("Done.", "complete")


def test_shadow_mode_leaves_crewais_own_endings_as_they_are(provider):
    provider.script = stuck_until_forced
    without = crew().kickoff().raw, provider.bill.calls
    provider.reset()
    bounded = BudgetCallback(Budget(model_calls=1, on_limit="warn")).attach(crew())
    assert (bounded.kickoff().raw, provider.bill.calls) == without


@both_ways
@pytest.mark.parametrize("script", [never_finishes, hangs])
def test_nothing_is_spent_after_max_execution_time(provider, start, script):
    if "shutdown(wait=False" not in inspect.getsource(Agent._execute_with_timeout):
        pytest.skip("this release of CrewAI reports max_execution_time only once the agent has finished")
    provider.script = script()
    budget = Budget(model_calls=None, tokens=None, usd=None)
    bounded = BudgetCallback(budget).attach(crew(task(by=agent(max_execution_time=1))))
    with pytest.raises(TimeoutError, match="timed out after 1 seconds") as caught:
        start(bounded)
    time.sleep(0.1)  # a request that had left already
    outcome, calls = caught.value.outcome, provider.bill.calls
    time.sleep(0.3)
    assert (outcome.status, outcome.stop.bound, provider.bill.calls) == (
        "incomplete",
        "framework_limit",
        calls,
    )
    assert "max_execution_time" in outcome.stop.detail
    assert outcome.usage.seconds < 8


@starts_afresh
def test_with_no_budget_max_iter_is_the_real_limit(provider):
    provider.script = finishes(after=1)
    failing = task(by=agent(max_iter=5), guardrail=lambda output: (False, "Try again."))
    outcome = stopped(provider, BudgetCallback().attach(crew(failing)).kickoff)
    assert (provider.bill.calls, outcome.stop.bound) == (5, "model_calls")


def test_with_no_budget_each_input_of_for_each_brings_its_max_iter(provider):
    provider.script = finishes(after=1)
    outputs = BudgetCallback().attach(crew(task(by=agent(max_iter=2)))).kickoff_for_each([{}] * 3)
    assert [output.raw for output in outputs] == ["Done."] * 3


def test_with_no_budget_max_execution_time_bounds_an_agents_kickoff(provider):
    provider.script = hangs()  # CrewAI itself ignores the limit here
    researcher = BudgetCallback().attach(agent(max_execution_time=1))
    assert stopped(provider, lambda: researcher.kickoff("Go.")).stop.bound == "seconds"


def test_budget_from_sums_over_tasks(provider):
    limited, plain = agent(max_iter=4, max_execution_time=30), agent()
    assert budget_from(crew(task(by=limited), task(by=limited))) == Budget(model_calls=8, seconds=60)
    assert budget_from(crew(task(by=limited), task(by=plain))) == Budget(model_calls=29)
    assert budget_from(crew(task(by=plain), task(by=plain))).model_fields_set == set()
    tasks = [Task(description="Research.", expected_output="Notes")]
    managed = Crew(agents=[limited, plain], tasks=tasks, process=Process.hierarchical, manager_llm=llm())
    assert budget_from(managed).model_calls == 4
    with pytest.raises(TypeError, match="not Task"):
        budget_from(tasks[0])
