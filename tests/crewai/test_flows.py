"""A Flow is one run, with everything that its methods start, across its pauses."""

import asyncio
import contextlib
import threading
import time

import pytest
from crewai import Flow
from crewai.flow import human_feedback, listen, router, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.persistence import SQLiteFlowPersistence

from loopbound import Budget, current_run
from loopbound.testing import never_finishes
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import crew, finished, llm, needs, stopped, task


class Article(Flow):
    @start()
    def outline(self):
        self.state["outline"] = llm().call("Outline.")
        return "outlined"

    @listen(outline)
    async def research(self):
        return await crew().akickoff()


class Cycle(Flow):
    @start("again")
    def work(self):
        self.state["rounds"] = self.state.get("rounds", 0) + 1

    @router(work)
    def review(self):
        return "again" if self.state["rounds"] < self.state["until"] else "done"


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


class Reviewed(Flow):
    @start()
    @human_feedback(message="Good?", provider=Later())
    def draft(self):
        return llm().call("Draft.")

    @listen(draft)
    def revise(self):
        return [llm().call(f"Revise {n}.") for n in range(2)]


async def aread(flow):
    return [frame async for frame in needs("crewai:Flow.astream")(flow)]


FORMS = {
    "kickoff": lambda flow: flow.kickoff(),
    "kickoff_async": lambda flow: asyncio.run(flow.kickoff_async()),
    "akickoff": lambda flow: asyncio.run(flow.akickoff()),
    "stream_events": lambda flow: list(needs("crewai:Flow.stream_events")(flow)),
    "astream": lambda flow: asyncio.run(aread(flow)),
    "stream=True": lambda flow: list(flow.kickoff()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_flow_and_its_crews_share_one_budget(provider, form):
    callback = BudgetCallback(Budget(model_calls=3))
    flow = callback.attach(Article(stream=form == "stream=True"))
    FORMS[form](flow)
    assert (callback.outcome.value.raw, callback.outcome.usage.model_calls) == ("Done.", 2)

    provider.reset()
    provider.script = never_finishes()
    outcome = stopped(provider, lambda: FORMS[form](flow))
    assert (provider.bill.calls, outcome.partial["outputs"]) == (3, ["outlined"])
    assert outcome.partial["state"]["outline"]
    assert {name: usage.model_calls for name, usage in outcome.usage_by.items()} == {
        "outline": 1,
        "researcher": 2,
    }


def test_a_method_that_swallows_every_error_ends_and_the_next_is_not_started(provider):
    published = []

    class Stubborn(Flow):
        @start()
        def first(self):
            crew().kickoff()

        @listen(first)
        def insist(self):
            while not provider.cut_off:
                with contextlib.suppress(Exception):
                    llm().call("Again.")

        @listen(insist)
        def publish(self):
            published.append(True)

    outcome = stopped(
        provider, BudgetCallback(Budget(model_calls=3, repeats=None)).attach(Stubborn()).kickoff
    )
    assert (provider.bill.calls, finished(outcome), published) == (3, ["Done."], [])


def test_a_method_that_hides_the_stop_does_not_lead_on_to_the_next(provider):
    published = []

    class Quiet(Flow):
        @start()
        def draft(self):
            with contextlib.suppress(Exception):
                llm().call("Draft.")

        @listen(draft)
        def publish(self):
            published.append(True)

    stopped(provider, BudgetCallback(Budget(model_calls=0)).attach(Quiet()).kickoff)
    assert published == []


def test_a_crew_with_its_own_budget_spends_from_the_flows_too(provider):
    class Twice(Flow):
        @start()
        def research(self):
            for _ in range(2):
                with contextlib.suppress(Exception):
                    BudgetCallback(Budget(model_calls=3)).attach(crew()).kickoff()

    provider.script = never_finishes()
    outcome = stopped(provider, BudgetCallback(Budget(model_calls=5)).attach(Twice()).kickoff)
    assert (provider.bill.calls, outcome.stop.limit) == (5, 5)


@pytest.mark.parametrize("form", ["kickoff", "stream_events"])
def test_the_deadline_ends_a_hung_method(provider, form):
    release = threading.Event()

    class Hung(Flow):
        @start()
        def wait(self):
            release.wait(30)

    flow, began = BudgetCallback(Budget(seconds=1)).attach(Hung()), time.monotonic()
    outcome = stopped(provider, lambda: FORMS[form](flow))
    release.set()
    assert outcome.stop.bound == "seconds"
    assert time.monotonic() - began < 15


def test_max_method_calls_gives_way_unless_it_is_set(provider):
    if not hasattr(Cycle(), "max_method_calls"):
        pytest.skip("this release of CrewAI keeps max_method_calls private")
    flow = BudgetCallback(Budget(model_calls=120)).attach(Cycle(suppress_flow_events=True))
    assert flow.kickoff({"until": 110}) == "done"


def test_max_method_calls_is_a_stop_but_a_methods_own_recursion_is_not(provider):
    class Bottomless(Flow):
        @start()
        def descend(self):
            raise RecursionError("It has been called 3 times in this flow execution.")

    with pytest.raises(RecursionError):
        BudgetCallback(Budget()).attach(Bottomless()).kickoff()
    limited = BudgetCallback(Budget()).attach(Cycle(max_method_calls=3))
    assert stopped(provider, lambda: limited.kickoff({"until": 110})).stop.bound == "framework_limit"


@pytest.mark.parametrize("calls", [2, 3])
def test_human_feedback_pauses_the_run_and_resuming_continues_it(provider, tmp_path, calls):
    provider.script = never_finishes()
    budget = Budget(model_calls=calls, store=f"sqlite:///{tmp_path}/ledger.db")
    first, second = BudgetCallback(budget), BudgetCallback(budget)
    saved = SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    pending = first.attach(Reviewed(persistence=saved)).kickoff()
    assert (type(pending), first.outcome.status) == (HumanFeedbackPending, "paused")

    began = time.monotonic()
    time.sleep(0.3)
    flow = second.attach(Reviewed.from_pending(pending.context.flow_id, saved))
    if calls == 3:
        flow.resume("Fine.")
        assert len(flow.method_outputs[-1]) == 2
    else:
        stopped(provider, lambda: asyncio.run(flow.resume_async("Fine.")))
    assert (second.outcome.run_id, second.outcome.usage.model_calls) == (first.outcome.run_id, calls)
    assert provider.bill.calls == calls
    assert second.outcome.usage.seconds - first.outcome.usage.seconds < time.monotonic() - began - 0.25


class AtTheConsole(Flow):
    @start()
    @human_feedback(message="Good?")
    def draft(self):
        return self.ask("Topic?")


@pytest.mark.parametrize(
    "build", [AtTheConsole, lambda: crew(task(human_input=True))], ids=["flow", "human_input"]
)
def test_time_spent_waiting_at_the_console_is_left_out(provider, monkeypatch, build):
    waits = []

    def person(*_):
        before = current_run().usage.seconds
        time.sleep(0.3)
        waits.append(current_run().usage.seconds - before)
        return ""

    monkeypatch.setattr("builtins.input", person)
    BudgetCallback(Budget()).attach(build()).kickoff()
    assert waits == [0] * (2 if build is AtTheConsole else 1)
