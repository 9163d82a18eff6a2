"""On a release that lacks a hook, the line keeps the wire's bounds and says what is lost."""

import warnings
from pkgutil import resolve_name

import pytest
from crewai import Crew, Flow

from loopbound import Budget, ToolRule, unpatch
from loopbound.adapter import HookMissing
from loopbound.testing import finishes, never_finishes
from loopbound_crewai import BudgetCallback
from tests.crewai.kit import crew, stopped


@pytest.fixture
def callback_without():
    """CrewAI itself still needs the hook, so it is away only while the patches go in."""

    def build(name, budget):
        path, _, hook = name.rpartition(".")
        unpatch()
        with pytest.MonkeyPatch.context() as briefly:
            owner = resolve_name(path)
            for each in getattr(owner, "__mro__", [owner]):
                if hook in vars(each):
                    briefly.delattr(each, hook)
            return BudgetCallback(budget)

    yield build
    unpatch()


LOSSES = {
    "crewai:BaseLLM.acall": "sends no request is not counted",
    "crewai:BaseLLM._track_token_usage_internal": "are estimated",
    "crewai.tools:BaseTool.run": "Tool calls are not counted",
    "crewai:Task.execute_sync": "no finished task",
    "crewai.agent.core.AgentExecutor": "forced answer",
    "crewai:Flow._execute_method": "may start after a stop",
    "crewai:Flow._request_human_feedback": "waits for a person",
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_bill_stays_bounded_with_one_warning(provider, callback_without, name):
    callback = callback_without(name, Budget(model_calls=3))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        provider.script = finishes(after=1)
        assert callback.attach(crew()).kickoff().raw == "Done."
        provider.script = never_finishes()
        outcome = stopped(provider, callback.attach(crew()).kickoff)
    assert (provider.bill.calls, outcome.stop.bound) == (2 + 3, "model_calls")
    assert [LOSSES[name] in each for each in outcome.warnings] == [True]
    assert sum(LOSSES[name] in str(each.message) for each in said) == 1


@pytest.mark.filterwarnings("ignore:.*A hook is missing")
def test_a_stream_that_cannot_be_followed_is_still_bounded(provider, callback_without, monkeypatch):
    monkeypatch.setattr("loopbound_crewai._streams._ITERATORS", ("_renamed",))
    unpatch()
    provider.script, callback = never_finishes(), BudgetCallback(Budget(model_calls=3))
    outcome = stopped(provider, lambda: list(callback.attach(crew(stream=True)).kickoff()))
    assert (provider.bill.calls, "leaves a stream" in outcome.warnings[0]) == (3, True)
    with pytest.raises(HookMissing, match="a budget of its own"):
        callback.attach(crew(stream=True)).kickoff_for_each([{}, {}])


@pytest.mark.parametrize("limits", [{"tool_calls": 2}, {"tools": {"search": ToolRule(approve=True)}}])
def test_a_bound_that_needs_the_hook_is_refused(provider, callback_without, limits):
    callback = callback_without("crewai.tools:BaseTool.run", Budget(**limits))
    with pytest.raises(HookMissing, match=r"BaseTool\.run"):
        callback.attach(crew()).kickoff()
    assert provider.bill.calls == 0


@pytest.mark.parametrize("kind", [Crew, Flow])
def test_with_no_kickoff_there_could_be_no_run(callback_without, kind):
    with pytest.raises(HookMissing, match="kickoff"):
        callback_without(f"crewai:{kind.__name__}.kickoff", Budget())
