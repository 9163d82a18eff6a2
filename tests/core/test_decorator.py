"""`@budget` on a function."""

import asyncio
import functools
import inspect

import pytest

from loopbound import Budget, BudgetExceeded, current_run
from loopbound.testing import never_finishes
from tests.core.agents import aask, ask

budget = Budget(model_calls=3)


@budget
def plain(client, times):
    """Ask a few times."""
    return [ask(client) for _ in range(times)]


@budget
async def awaited(client, times):
    return [await aask(client) for _ in range(times)]


@budget
def generator(client, times):
    for _ in range(times):
        yield ask(client)


@budget
async def async_generator(client, times):
    for _ in range(times):
        yield await aask(client)


@pytest.mark.parametrize("fn", [plain, generator])
def test_each_call_is_a_run_of_its_own(provider, client, fn):
    provider.script = never_finishes()
    assert [len(list(fn(client, 3))) for _ in range(2)] == [3, 3]
    with pytest.raises(BudgetExceeded) as stop:
        list(fn(client, times=50))
    assert (stop.value.outcome.stop.bound, provider.bill.calls) == ("model_calls", 9)


@pytest.mark.parametrize("fn", [awaited, async_generator])
def test_so_is_each_of_several_async_calls_at_once(provider, aclient, fn):
    async def replies(times):
        result = fn(aclient, times)
        return await result if fn is awaited else [reply async for reply in result]

    async def main():
        return await asyncio.gather(replies(3), replies(50), replies(3), return_exceptions=True)

    provider.script = never_finishes()
    first, runaway, last = asyncio.run(main())
    assert (len(first), type(runaway), len(last), provider.bill.calls) == (3, BudgetExceeded, 3, 9)


def test_a_function_keeps_its_kind_name_and_signature():
    assert (plain.__name__, plain.__doc__) == ("plain", "Ask a few times.")
    assert list(inspect.signature(plain).parameters) == ["client", "times"]
    assert inspect.iscoroutinefunction(awaited)
    assert inspect.isgeneratorfunction(generator)
    assert inspect.isasyncgenfunction(async_generator)


def test_a_method_s_own_error_passes_through():
    class Agent:
        @budget
        def run(self):
            raise KeyError(type(self).__name__)

    with pytest.raises(KeyError, match="Agent"):
        Agent().run()


def test_a_generator_can_be_sent_to_and_thrown_into_and_returns_its_value():
    @budget
    def talk():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return bool(current_run())

    steps = talk()
    assert [next(steps), steps.send("hello"), steps.throw(KeyError())] == ["ready", "hello", "caught"]
    assert current_run() is None
    with pytest.raises(StopIteration) as end:
        next(steps)
    assert end.value.value is True


def test_an_async_generator_can_be_sent_to_and_cleans_up_inside_its_run():
    runs = []

    @budget
    async def talk():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        finally:
            runs.append(current_run())

    async def main():
        steps = talk()
        said = [await anext(steps), await steps.asend("hello"), await steps.athrow(KeyError())]
        await steps.aclose()
        return said

    assert asyncio.run(main()) == ["ready", "hello", "caught"]
    assert runs[0].outcome.usage.model_calls == 0


@pytest.mark.parametrize("fn", [awaited, generator, async_generator])
def test_work_that_would_start_after_the_run_is_refused(provider, fn):
    hidden = functools.wraps(fn)(lambda: fn.__wrapped__(None, 50))
    with pytest.raises(TypeError, match="outside the run"):
        budget(hidden)()


@pytest.mark.parametrize("wrong", [dict, "acme", classmethod(len)])
def test_only_a_function_can_be_decorated(wrong):
    with pytest.raises(TypeError, match="directly above a function"):
        budget(wrong)
