"""`@budget` on a function: each call of it is a run."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import wraps
from typing import Any, TypeVar, cast

from loopbound.api.runner import Runner
from loopbound.values.budget_fields import BudgetFields

F = TypeVar("F", bound=Callable[..., Any])


def decorated(budget: BudgetFields, fn: F) -> F:
    if isinstance(fn, type) or not callable(fn):
        what = "a class" if isinstance(fn, type) else type(fn).__name__
        raise TypeError(f"@budget goes directly above a function, with no arguments. It was given {what}.")

    def call(*args: Any, **kwargs: Any) -> Any:
        return Runner(budget).call(lambda: _refuse_unstarted(fn(*args, **kwargs)))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        async def work() -> Any:
            return _refuse_unstarted(await fn(*args, **kwargs))

        return await Runner(budget).acall(work)

    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        runner, generator = Runner(budget), fn(*args, **kwargs)
        resume, given = generator.send, None

        def steps() -> Generator[Any, None, None]:
            with closing(generator):
                try:
                    while True:
                        yield resume(given)
                except StopIteration as end:
                    runner.run.value = end.value

        with closing(runner.stream(steps())) as items:
            for item in items:
                try:
                    resume, given = generator.send, (yield item)
                except Exception as error:
                    resume, given = generator.throw, error
        return runner.run.value

    async def astream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = fn(*args, **kwargs)
        resume, given = generator.asend, None

        async def steps() -> AsyncGenerator[Any, None]:
            async with aclosing(generator):
                try:
                    while True:
                        yield await resume(given)
                except StopAsyncIteration:
                    return

        async with aclosing(Runner(budget).astream(steps())) as items:
            async for item in items:
                try:
                    resume, given = generator.asend, (yield item)
                except Exception as error:
                    resume, given = generator.athrow, error

    kinds = (
        (inspect.iscoroutinefunction, acall),
        (inspect.isgeneratorfunction, stream),
        (inspect.isasyncgenfunction, astream),
    )
    wrapper = next((each for is_kind, each in kinds if is_kind(fn) or is_kind(type(fn).__call__)), call)
    return cast(F, wraps(fn)(wrapper))


def _refuse_unstarted(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
    elif not (inspect.isgenerator(value) or inspect.isasyncgen(value)):
        return value
    raise TypeError(
        f"A function under @budget returned {type(value).__name__}, whose work would be outside the run. "
        "Await it or yield its items in the function, and put @budget below any other decorator."
    )
