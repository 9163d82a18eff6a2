"""On a release that lacks a hook, the line keeps the wire's bounds and says what is lost."""

import ast
import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import langgraph
import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, base
from langgraph import _internal

from loopbound import Budget, ToolRule, unpatch
from loopbound.adapter import HookMissing
from loopbound.testing import finishes, never_finishes
from loopbound_langgraph import BudgetCallback, _limits
from tests.langgraph.kit import TASK, agent, in_a_row, line, outcome_of, stopped


@pytest.fixture(autouse=True)
def _fresh_patches():
    unpatch()
    yield
    unpatch()


def without_the_constants(monkeypatch):
    monkeypatch.delattr(_internal, "_constants")
    monkeypatch.setitem(sys.modules, "langgraph._internal._constants", None)


def without_func(monkeypatch):
    monkeypatch.setattr(_limits, "ToolNode", lambda tools: object())


def briefly_without(owner, name):
    """LangChain itself still needs it, so it is away only while the patches go in."""

    def lose(monkeypatch):
        with pytest.MonkeyPatch.context() as briefly:
            briefly.delattr(owner, name)
            BudgetCallback()
            Budget().run(lambda: in_a_row(lambda state: None).invoke({"notes": []}))

    return lose


LOSSES = {
    "may keep no state": without_the_constants,
    "limit middleware is not found": without_func,
    "_combine_llm_outputs": briefly_without(BaseChatModel, "_combine_llm_outputs"),
    "_filter_injected_args": briefly_without(BaseTool, "_filter_injected_args"),
    "sends no request": lambda monkeypatch: monkeypatch.delattr(BaseChatModel, "agenerate"),
    "Tool calls are not counted": lambda monkeypatch: monkeypatch.delattr(BaseTool, "arun"),
    "result as text": briefly_without(base, "_format_output"),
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


def private_names(source):
    """Those that start with an underscore and are not the adapter's own, and a node's undocumented `func`."""
    used, own = set(), {"__interrupt__", "_replace"}  # documented by LangGraph, and by Python
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lang"):
            paths = [f"{node.module}.{each.name}" for each in node.names]
            used |= {path for path in paths if "._" in path}
        elif isinstance(node, ast.Attribute):
            (own if isinstance(node.ctx, ast.Store) else used).add(node.attr)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.col_offset:
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            used.add(node.value)
    is_private = re.compile(r"a?func|(lang[\w.]*[.:])?_[\w.:]*[a-z]").fullmatch
    return set(filter(is_private, used - own))


def test_the_adapter_uses_eight_private_names():
    """Each has a case in this file."""
    files = Path(_limits.__file__).parent.glob("*.py")
    assert private_names("\n".join(each.read_text() for each in files)) == {
        "langgraph._internal._constants",
        "__pregel_checkpointer",
        "__pregel_read",
        "__pregel_task_id",
        "func",
        "_combine_llm_outputs",
        "_filter_injected_args",
        "_format_output",
    }


def test_a_release_that_renames_its_private_keys_and_fields_still_runs_and_stops(provider, tmp_path):
    for folder in langgraph.__path__:
        shutil.copytree(folder, tmp_path / "langgraph", dirs_exist_ok=True)
    renamed = re.compile(r"__pregel_|checkpoint_previous_versions|run_with_retry|PregelLoop|is_nested")
    for path in tmp_path.rglob("*.py"):
        if renamed.search(text := path.read_text()):
            path.write_text(renamed.sub(r"\g<0>x", text))
    provider.script = finishes(after=1)
    command = [sys.executable, "-m", "tests.langgraph.on_a_renamed_release", str(tmp_path)]
    done = subprocess.run(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2], check=True)
    said = json.loads(done.stdout)
    assert (said["answer"], said["bounds"], provider.bill.calls) == ("Done.", ["model_calls"] * 2, 2 + 1)
    (warning,) = said["warnings"]
    assert "__pregel_checkpointer, __pregel_read, __pregel_task_id" in warning


@pytest.mark.parametrize("limits", [{"tool_calls": 2}, {"tools": {"search": ToolRule(approve=True)}}])
def test_a_bound_that_needs_the_hook_is_refused(provider, monkeypatch, limits):
    monkeypatch.delattr(BaseTool, "arun")
    config = {"callbacks": [BudgetCallback(Budget(**limits))]}
    with pytest.raises(HookMissing, match=r"BaseTool\.arun"):
        agent().invoke(TASK, config)
    assert provider.bill.calls == 0
