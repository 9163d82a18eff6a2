"""Every way of setting a Crew or an Agent to work is one bounded run."""

import asyncio
import copy
import itertools
import time

import pytest
from crewai import Crew
from crewai.events import crewai_event_bus
from crewai.events.event_context import get_current_parent_id

from loopbound import Budget, BudgetExceeded, current_run
from loopbound.testing import Reply, answers, finishes, never_finishes
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import agent, crew, finished, llm, needs, stopped, task

THREE = [{"topic": n} for n in range(3)]


def read(streams):
    return [list(stream) for stream in (streams if isinstance(streams, list) else [streams])]


async def aread(pending):
    stream = await pending
    return [chunk async for chunk in stream]


async def kickoff_inside_a_loop(researcher):
    return await researcher.kickoff("Go.")


PLAIN = {
    "kickoff": lambda it: it.kickoff(),
    "kickoff_async": lambda it: asyncio.run(it.kickoff_async()),
    "akickoff": lambda it: asyncio.run(it.akickoff()),
    "kickoff_for_each": lambda it: it.kickoff_for_each(THREE),
    "kickoff_for_each_async": lambda it: asyncio.run(it.kickoff_for_each_async(THREE)),
    "akickoff_for_each": lambda it: asyncio.run(it.akickoff_for_each(THREE)),
}
STREAMED = {
    "kickoff": lambda it: read(it.kickoff()),
    "kickoff_async": lambda it: asyncio.run(aread(it.kickoff_async())),
    "akickoff": lambda it: asyncio.run(aread(it.akickoff())),
    "kickoff_for_each": lambda it: read(it.kickoff_for_each(THREE)),
    "kickoff_for_each_async": lambda it: asyncio.run(aread(it.kickoff_for_each_async(THREE))),
    "akickoff_for_each": lambda it: asyncio.run(aread(it.akickoff_for_each(THREE))),
}
AGENT = {
    "kickoff": lambda it: it.kickoff("Go."),
    "kickoff in an event loop": lambda it: asyncio.run(kickoff_inside_a_loop(it)),
    "kickoff_async": lambda it: asyncio.run(it.kickoff_async("Go.")),
    "akickoff": lambda it: asyncio.run(it.akickoff("Go.")),
    "in a crew": lambda it: crew(task(by=it)).kickoff(),
    "in an async crew": lambda it: asyncio.run(crew(task(by=it)).akickoff()),
}


@pytest.mark.parametrize("form", PLAIN)
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_every_kickoff_of_a_crew_is_one_run(provider, form, stream):
    events, calls = [], 6 if "each" in form else 2
    callback = BudgetCallback(Budget(model_calls=calls, on_event=events.append))
    bounded, start = callback.attach(crew(stream=stream)), (STREAMED if stream else PLAIN)[form]

    provider.script = finishes(after=1)
    start(bounded)
    assert (callback.outcome.status, callback.outcome.usage.model_calls) == ("complete", calls)
    assert "Done." in repr(callback.outcome.value)
    assert len({event.run_id for event in events}) == 1

    provider.reset()
    provider.script = never_finishes()
    assert stopped(provider, lambda: start(bounded)).stop.bound == "model_calls"
    assert provider.bill.calls == calls
    assert current_run() is None


@pytest.mark.parametrize("form", AGENT)
def test_every_kickoff_of_an_agent_is_bounded(provider, form):
    provider.script = never_finishes()
    researcher = BudgetCallback(Budget(model_calls=2)).attach(agent())
    outcome = stopped(provider, lambda: AGENT[form](researcher))
    assert (provider.bill.calls, outcome.usage_by["researcher"].model_calls) == (2, 2)


@pytest.mark.parametrize("clone", [lambda it: it.copy(), Crew.model_copy, copy.copy])
def test_a_copy_keeps_the_budget(provider, clone):
    provider.script = never_finishes()
    bounded = BudgetCallback(Budget(model_calls=2)).attach(crew())
    stopped(provider, clone(bounded).kickoff)
    assert provider.bill.calls == 2


def test_what_a_subclass_spends_around_the_kickoff_is_counted(provider):
    class Briefed(Crew):
        def kickoff(self, *args, **kwargs):
            llm().call("Write a brief.")
            return super().kickoff(*args, **kwargs)

    provider.script, work = never_finishes(), task()
    stopped(
        provider,
        BudgetCallback(Budget(model_calls=2)).attach(Briefed(tasks=[work], agents=[work.agent])).kickoff,
    )
    assert provider.bill.calls == 2


def test_a_replay_is_bounded(provider):
    bounded = BudgetCallback(Budget(model_calls=2)).attach(crew())
    bounded.kickoff()
    provider.script = never_finishes()
    stopped(provider, lambda: bounded.replay(str(bounded.tasks[0].id)))
    assert provider.bill.calls == 3


def test_a_kickoff_from_a_checkpoint_is_bounded(provider, tmp_path):
    def two_tasks(**options):
        return crew(task("First.", agent("a", tools=[])), task("Second.", agent("b", tools=[])), **options)

    CheckpointConfig = needs("crewai:CheckpointConfig")
    crewai_event_bus.reset_runtime_state()  # it holds earlier tests' agents, whose tools cannot be saved

    def answer_once_saved(request):
        crewai_event_bus.flush()  # a checkpoint is written on a thread, and a late one has no task left
        return "Done."

    provider.script = answer_once_saved
    BudgetCallback(Budget()).attach(two_tasks(checkpoint=CheckpointConfig(location=str(tmp_path)))).kickoff()
    crewai_event_bus.flush()
    restore = CheckpointConfig(
        restore_from=str(min(tmp_path.rglob("*.json"), key=lambda it: it.stat().st_mtime))
    )
    provider.reset()
    bounded = BudgetCallback(Budget(model_calls=0)).attach(two_tasks())
    stopped(provider, lambda: bounded.kickoff(from_checkpoint=restore))
    assert provider.bill.calls == 0


def test_attaching_again_replaces_the_budget(provider):
    provider.script = never_finishes()
    bounded = BudgetCallback(Budget(model_calls=1)).attach(crew())
    stopped(provider, BudgetCallback(Budget(model_calls=3)).attach(bounded).kickoff)
    assert provider.bill.calls == 3


def test_options_are_functions_of_the_inputs(provider):
    seen = []
    callback = BudgetCallback(Budget(), tenant=lambda inputs: inputs["customer"])
    callback.attach(crew(task_callback=lambda _: seen.append(current_run().tenant))).kickoff(
        {"customer": "acme"}
    )
    assert seen == ["acme"]


@pytest.mark.parametrize("form", ["kickoff", "akickoff"])
def test_a_stop_keeps_the_finished_tasks_and_the_tool_results(provider, form):
    provider.script = lambda request: "Notes one." if "First." in request.text else never_finishes()(request)
    tasks = task("First.", agent("scout")), task("Second.", agent("writer")), task("Third.")
    bounded = BudgetCallback(Budget(model_calls=4)).attach(crew(*tasks))
    outcome = stopped(provider, lambda: PLAIN[form](bounded))
    assert finished(outcome) == ["Notes one."]
    assert str(outcome.partial["steps"]).count("found ") == 3
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {"scout": 1, "writer": 3}
    assert "Notes one." in outcome.model_dump_json()


@pytest.mark.parametrize("form", ["kickoff", "akickoff"])
def test_an_async_task_that_was_paid_for_is_kept_when_its_sibling_is_stopped(provider, form):
    def script(request):
        if "Slow." in request.text:
            return Reply("Slow notes.", delay=1)
        while not any("Slow." in each.text for each in provider.requests):
            time.sleep(0.01)
        return never_finishes()(request)

    provider.script = script
    tasks = task("Endless.", async_execution=True), task("Slow.", async_execution=True), task("Last.")
    bounded = BudgetCallback(Budget(model_calls=3)).attach(crew(*tasks))
    assert finished(stopped(provider, lambda: PLAIN[form](bounded))) == ["Slow notes."]


def test_a_stream_is_not_started_until_it_is_read_and_leaves_no_run_in_the_reader(provider):
    provider.script = answers("A few words of answer.")
    stream = BudgetCallback(Budget()).attach(crew(stream=True)).kickoff()
    assert provider.bill.calls == 0
    assert {current_run() for _ in stream} == {None}
    assert stream.result.raw == "A few words of answer."


def test_a_reader_who_leaves_a_stream_cancels_the_run(provider):
    needs("crewai.types.streaming:CrewStreamingOutput.close")
    provider.script = never_finishes()
    callback = BudgetCallback(Budget(model_calls=200))
    stream = callback.attach(crew(stream=True)).kickoff()
    list(itertools.islice(stream, 1))
    stream.close()
    assert callback.outcome.status == "cancelled"
    assert provider.bill.calls < 50


def test_the_streams_after_a_stopped_one_raise_too(provider):
    provider.script = never_finishes()
    streams = BudgetCallback(Budget(model_calls=2)).attach(crew(stream=True)).kickoff_for_each(THREE)
    for stream in streams:
        with pytest.raises(BudgetExceeded):
            list(stream)
    assert provider.bill.calls == 2


def test_a_stop_leaves_none_of_crewais_event_scopes_open(provider):
    before = get_current_parent_id()
    stopped(provider, BudgetCallback(Budget(model_calls=0)).attach(crew()).kickoff)
    assert get_current_parent_id() == before


def test_usage_is_under_the_role_as_it_was_written_and_not_with_the_inputs_in_it(provider):
    provider.script, callback = never_finishes(), BudgetCallback(Budget(model_calls=3))
    bounded = callback.attach(crew(task(by=agent("{patient} researcher\n"))))
    outcome = stopped(provider, lambda: bounded.kickoff({"patient": "Ada Byron"}))
    assert list(outcome.usage_by) == ["{patient} researcher"]
