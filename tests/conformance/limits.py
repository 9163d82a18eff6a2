"""A framework's own limit ends as the framework ends it, and the outcome never looks finished."""

import pytest

from loopbound import Budget, BudgetExceeded
from loopbound.testing import never_finishes
from tests.conformance.story import streamed_or_not

INCOMPLETE = ("incomplete", "framework_limit")


@pytest.fixture
def limited(story, provider):
    """Make an agent that ends on its own limit in a given way. Skips a way that its framework lacks."""
    provider.script = lambda request: never_finishes()(request) if request.tools else "A forced guess."

    def make(way, adapter, stream=False):
        if not hasattr(story.driver, "limited"):
            pytest.skip("this driver sets no limit")
        ways = story.driver.limited(adapter, provider.base_url, story.search_tool(), stream=stream)
        provider.reset()
        return ways.get(way) or pytest.skip(f"this framework has no such limit that {way}")

    return make


def ending_of(outcome):
    return outcome.status, outcome.stop.bound


@streamed_or_not
def test_an_answer_at_the_frameworks_limit_is_returned_as_it_is_alone(story, provider, limited, stream):
    alone = limited("returns", None, stream)(), provider.bill.calls
    adapter = story.driver.adapter(Budget(usd=5))
    assert (limited("returns", adapter, stream)(), provider.bill.calls) == alone
    assert (ending_of(adapter.outcome), adapter.outcome.value) == (INCOMPLETE, None)


@streamed_or_not
def test_the_frameworks_error_for_its_limit_is_a_stop_too(story, provider, limited, stream):
    run = limited("raises", None, stream)
    with pytest.raises(Exception) as alone:
        run()
    calls, run = provider.bill.calls, limited("raises", story.driver.adapter(Budget(usd=5)), stream)
    with pytest.raises(alone.type) as caught:
        run()
    assert isinstance(caught.value, BudgetExceeded)
    assert (str(caught.value), provider.bill.calls) == (str(alone.value), calls)
    assert ending_of(caught.value.outcome) == INCOMPLETE

    with pytest.raises(alone.type) as caught, Budget(usd=5).start() as outer:
        limited("raises", story.driver.adapter(None), stream)()
    assert (caught.value.outcome, ending_of(outer.outcome)) == (outer.outcome, INCOMPLETE)


def test_an_adapter_that_joins_a_generous_run_returns_the_frameworks_answer(story, limited):
    with Budget(usd=5).start() as run:
        assert limited("returns", story.driver.adapter(None))()
    assert ending_of(run.outcome) == INCOMPLETE


@pytest.mark.parametrize(("action", "status"), [("stop", "incomplete"), ("fail", "failed")])
def test_on_limit_can_make_the_frameworks_limit_a_stop(story, limited, action, status):
    run = limited("returns", story.driver.adapter(Budget(on_limit={"framework_limit": action})))
    with pytest.raises(BudgetExceeded) as caught:
        run()
    assert ending_of(caught.value.outcome) == (status, "framework_limit")


def test_an_answer_at_the_frameworks_limit_must_pass_the_verifier(story, limited):
    run = limited("returns", story.driver.adapter(Budget(verifier=lambda value: "it cites no source")))
    with pytest.raises(BudgetExceeded) as caught:
        run()
    assert caught.value.outcome.stop.bound == "verifier"
