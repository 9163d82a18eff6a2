"""What a framework's runaways and its example must show."""

import subprocess
import sys
from contextlib import suppress

import pytest

from loopbound import Budget, BudgetExceeded
from tests.pages import ROOT


def assert_the_budget_holds_where_the_native_limit_does_not(scenario, provider, native_error=()):
    with suppress(native_error):
        scenario(provider, None)
    assert provider.bill.calls > 10
    provider.reset()
    assert_the_budget_holds(scenario, provider, calls=10)


def assert_the_budget_holds(scenario, provider, calls):
    with pytest.raises(BudgetExceeded) as caught:
        scenario(provider, Budget(model_calls=calls, repeats=None))
    assert (provider.bill.calls, caught.value.outcome.stop.bound) == (calls, "model_calls")
    assert_names(caught.value.outcome, "runaways/")


def assert_names(outcome, *names):
    """The summary's first place has each of these: what a person would have to change."""
    place = outcome.summary().splitlines()[1]
    assert " came from " in place
    assert [name for name in names if name not in place] == [], place


def printed_by(example):
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def import_error_without(framework, adapter):
    command = [sys.executable, "-c", f"import sys; sys.modules[{framework!r}] = None; import {adapter}"]
    return subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
