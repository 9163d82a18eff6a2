"""On a release that lacks a hook, the line keeps the wire's bounds and says what is lost."""

import sys
import warnings

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, base
from langgraph import pregel
from langgraph.pregel import _runner

from loopbound import Budget, ToolRule, unpatch
from loopbound.adapter import HookMissing
from loopbound.testing import finishes, never_finishes
from loopbound_langgraph import BudgetCallback, bounded_node
from tests.langgraph.kit import TASK, agent, ask, in_a_row, line, outcome_of, stopped


@pytest.fixture(autouse=True)
def _fresh_patches():
    unpatch()
    yield
    unpatch()


def without_the_loop(monkeypatch):
    monkeypatch.delattr(pregel, "_loop")
    monkeypatch.setitem(sys.modules, "langgraph.pregel._loop", None)


def without_format_output(monkeypatch):
    """LangChain itself still needs it, so it is away only while the patches go in."""
    with pytest.MonkeyPatch.context() as briefly:
        briefly.delattr(base, "_format_output")
        BudgetCallback()
        Budget().run(lambda: in_a_row(lambda state: None).invoke({"notes": []}))


LOSSES = {
    "Graphs are not followed": without_the_loop,
    "arun_with_retry": lambda monkeypatch: monkeypatch.delattr(_runner, "arun_with_retry"),
    "sends no request": lambda monkeypatch: monkeypatch.delattr(BaseChatModel, "agenerate"),
    "Tool calls are not counted": lambda monkeypatch: monkeypatch.delattr(BaseTool, "arun"),
    "result as text": without_format_output,
}


@pytest.mark.parametrize("lost", LOSSES)
def test_the_bill_stays_bounded_with_one_warning(provider, monkeypatch, lost):
    LOSSES[lost](monkeypatch)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        provider.script = finishes(after=1)
        assert agent().invoke(TASK, config := line())["messages"][-1].text == "Done."
        provider.script = never_finishes()
        outcome = stopped(agent(), TASK, line(model_calls=3))
    assert (provider.bill.calls, outcome.stop.bound) == (2 + 3, "model_calls")
    assert [lost in each for each in (*outcome_of(config).warnings, *outcome.warnings)] == [True, True]
    assert sum(lost in str(each.message) for each in said) == 1


@pytest.mark.filterwarnings("ignore:.*A hook is missing")
def test_a_nodes_own_stop_is_still_raised(provider, monkeypatch):
    without_the_loop(monkeypatch)
    graph = in_a_row(bounded_node(ask, Budget(model_calls=0)), ask)
    assert (stopped(graph, {"notes": []}, line()).stop.bound, provider.bill.calls) == ("model_calls", 0)


@pytest.mark.parametrize("limits", [{"tool_calls": 2}, {"tools": {"search": ToolRule(approve=True)}}])
def test_a_bound_that_needs_the_hook_is_refused(provider, monkeypatch, limits):
    monkeypatch.delattr(BaseTool, "arun")
    config = {"callbacks": [BudgetCallback(Budget(**limits))]}
    with pytest.raises(HookMissing, match=r"BaseTool\.arun"):
        agent().invoke(TASK, config)
    assert provider.bill.calls == 0
