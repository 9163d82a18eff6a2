"""The kit's smaller parts, as an adapter uses them."""

import asyncio
import pickle

import pytest

from loopbound import Budget, BudgetExceeded, unpatch
from loopbound.adapter import Adapter, Invocation, ModelStep, inside, labelled, patch


def think():
    return ModelStep("gpt-4o", "Go.").call(lambda: "Done.")


def test_inside_covers_each_kind_of_method_and_not_the_reader_of_a_stream(request):
    class Agent:
        def __init__(self, name):
            self.name = name

        def plain(self):
            return think()

        async def awaited(self):
            return think()

        async def streamed(self):
            yield think()
            yield think()

    async def work():
        assert Agent("plain").plain() == await Agent("awaited").awaited() == "Done."
        async for _ in Agent("streamed").streamed():
            think()

    request.addfinalizer(unpatch)
    for name in ("plain", "awaited", "streamed"):
        patch(Agent, name, inside(lambda agent: labelled(agent.name)))
    with Budget(repeats=None).start() as run, labelled("reader"):
        asyncio.run(work())
    calls = {label: usage.model_calls for label, usage in run.outcome.usage_by.items()}
    assert calls == {"plain": 1, "awaited": 1, "streamed": 2, "reader": 2}


class Work(Invocation):
    def follows_from_stop(self, error):
        return isinstance(error, LookupError)


@pytest.mark.parametrize(
    ("is_stopped", "error", "raised"),
    [(True, LookupError, BudgetExceeded), (True, ValueError, ValueError), (False, LookupError, LookupError)],
)
def test_only_the_frameworks_own_error_after_a_stop_gives_way_to_it(is_stopped, error, raised):
    invocation = Work(Adapter(), None)

    def work():
        if is_stopped:
            invocation.framework_limit("Out of turns.")
        raise error

    with pytest.raises(raised):
        invocation.call(work)


def out_of_turns(invocation, error=None):
    def work():
        think()
        invocation.framework_limit("Out of turns.", 1, error=error)
        if error:
            raise error
        return think()

    return invocation.call(work)


def test_a_frameworks_limit_stops_the_work_only_where_its_limits_are_the_budget():
    given, native = Adapter(Budget()), Adapter()
    assert out_of_turns(Invocation(given, None)) == "Done."
    with pytest.raises(BudgetExceeded):
        out_of_turns(Invocation(native, None))
    endings = [(it.outcome.stop.bound, it.outcome.usage.model_calls) for it in (given, native)]
    assert endings == [("framework_limit", 2), ("framework_limit", 1)]


def test_a_frameworks_error_for_its_limit_keeps_both_types_on_its_way_out_of_a_process():
    with pytest.raises(TimeoutError, match=r"^Too slow\.$") as caught:
        out_of_turns(Invocation(Adapter(Budget()), None), TimeoutError("Too slow."))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.outcome) == (type(caught.value), "Too slow.", caught.value.outcome)


def test_in_shadow_mode_a_frameworks_error_stands_as_it_is():
    adapter, error = Adapter(Budget(on_limit="warn", verifier=str.isupper)), TimeoutError()
    with pytest.raises(TimeoutError) as caught:
        out_of_turns(Invocation(adapter, None), error)
    assert (caught.value, adapter.outcome.status, adapter.outcome.stop.limit) == (error, "incomplete", 1)


def test_a_frameworks_limit_before_a_pause_keeps_the_resumed_run_incomplete(tmp_path):
    adapter = Adapter(Budget(store=f"sqlite:///{tmp_path}/ledger.db"))
    first = Invocation(adapter, None).open()
    first.framework_limit("Out of turns.", 3)
    assert first.close(paused="review").status == "paused"
    outcome = Invocation(adapter, None, resumes="review").open().close("Done.")
    assert (outcome.run_id, outcome.status, outcome.stop.limit) == (first.run.run_id, "incomplete", 3)
