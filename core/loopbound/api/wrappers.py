"""Put plain functions under the current run."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial, wraps
from types import CoroutineType
from typing import Any, TypeVar, cast, overload

from loopbound.api.model_step import ModelStep
from loopbound.api.tool_step import Refusal, ToolStep
from loopbound.calls.tool_call import ToolCall
from loopbound.state.refusal import exceeded
from loopbound.state.scope import current
from loopbound.state.threads import running_loop
from loopbound.values import tool_errors
from loopbound.values.outcome import Status

F = TypeVar("F", bound=Callable[..., Any])


def _is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def _then(result: Any, finish: Callable[[Any], Any]) -> Any:
    """`finish(result)`, once there is one. A plain decorator can hide that a function is async."""
    if not isinstance(result, CoroutineType):
        return finish(result)

    async def later() -> Any:
        return finish(await result)

    return later()


@overload
def bounded_model(fn: F, *, model: str = "") -> F: ...
@overload
def bounded_model(*, model: str = "") -> Callable[[F], F]: ...
def bounded_model(fn: F | None = None, *, model: str = "") -> F | Callable[[F], F]:
    """Count each call of `fn` as a model call, for a model that uses no HTTP client which loopbound sees.

    Args:
        fn: A function or a generator function, sync or async. What it returns or yields is its reply: a
            string, a vendor's or LangChain's reply, or a dict with `text` and `usage`.
        model: The name by which its calls are priced.
    """
    if fn is None:
        return partial(bounded_model, model=model)

    def call(*args: Any, **kwargs: Any) -> Any:
        return ModelStep(model, (args, kwargs)).call(lambda: fn(*args, **kwargs))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await ModelStep(model, (args, kwargs)).acall(lambda: fn(*args, **kwargs))

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        return ModelStep(model, (args, kwargs)).stream(fn(*args, **kwargs))

    def astream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return ModelStep(model, (args, kwargs)).astream(fn(*args, **kwargs))

    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        return cast(F, wraps(fn)(stream if inspect.isgeneratorfunction(fn) else astream))
    return cast(F, wraps(fn)(acall if _is_async(fn) else call))


@overload
def bounded_tool(
    fn: F,
    name: str | None = None,
    *,
    is_error: Callable[[Any], bool] | None = None,
    mark_errors: bool = False,
) -> F: ...
@overload
def bounded_tool(
    *, name: str | None = None, is_error: Callable[[Any], bool] | None = None, mark_errors: bool = False
) -> Callable[[F], F]: ...
def bounded_tool(
    fn: F | None = None,
    name: str | None = None,
    *,
    is_error: Callable[[Any], bool] | None = None,
    mark_errors: bool = False,
) -> F | Callable[[F], F]:
    """Govern each call of `fn` as a tool call.

    Args:
        fn: The tool, sync or async.
        name: Its name in `Budget(tools=...)`, by default the function's.
        is_error: Tells whether a result is an error.
        mark_errors: Label such a result as an error for the model.
    """
    if fn is None:
        return partial(bounded_tool, name=name, is_error=is_error, mark_errors=mark_errors)
    if not callable(fn):
        raise TypeError(f"bounded_tool takes a function, not {type(fn).__name__}. Give a name as name=.")
    tool = _Tool(fn, name, is_error, mark_errors)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (step := tool.step(args, kwargs)):
            return _then(fn(*args, **kwargs), tool.shown)
        return _then(tool.awaited_alike(step.call(lambda: fn(*args, **kwargs))), partial(tool.answer, step))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if not (step := tool.step(args, kwargs)):
            return tool.shown(await fn(*args, **kwargs))
        return tool.answer(step, await step.acall(lambda: fn(*args, **kwargs)))

    return cast(F, wraps(fn)(acall if _is_async(fn) else call))


class _Tool:
    def __init__(
        self, fn: Callable[..., Any], name: str | None, is_error: Callable[[Any], bool] | None, marks: bool
    ) -> None:
        self._name = name or str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))
        self._is_error, self._marks = is_error, marks
        self._wraps_async = _is_async(inspect.unwrap(fn))
        self._gave_coroutine: bool | None = None
        try:
            self._signature: inspect.Signature | None = inspect.signature(fn)
        except ValueError:  # some builtins have none
            self._signature = None

    def step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolStep | None:
        """None outside a run, and where an adapter has admitted this very call."""
        if (scope := current()) is None:
            return None
        if isinstance(outer := scope.tool_call, ToolCall) and outer.name == self._name and not outer.wrapped:
            outer.wrapped = True
            outer.error_tests.append(self._is_error)
            return None
        step = ToolStep(self._name, self._arguments(args, kwargs), is_error=self._is_error)
        assert step._call
        step._call.wrapped = True
        return step

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        if not args:
            return kwargs
        if self._signature:
            try:
                named = self._signature.bind(*args, **kwargs).arguments
            except TypeError:  # the call itself is about to say so
                pass
            else:
                return {name: value for name, value in named.items() if name not in ("self", "cls")}
        return {"args": args, **kwargs}

    def awaited_alike(self, result: Any) -> Any:
        """A refusal must be awaitable if the result that it stands for would have been."""
        if not isinstance(result, Refusal):
            self._gave_coroutine = isinstance(result, CoroutineType)
            return result
        is_awaited = self._gave_coroutine
        if is_awaited is None:  # a decorator that runs the coroutine itself cannot do so inside a loop
            is_awaited = self._wraps_async and running_loop() is not None
        return asyncio.sleep(0, result) if is_awaited else result

    def shown(self, result: Any, failed: bool | None = None) -> Any:
        if self._marks and failed is None:
            failed = tool_errors.is_error(result) or bool(self._is_error and self._is_error(result))
        if self._marks and failed:
            return tool_errors.marked(result)
        return result

    def answer(self, step: ToolStep, result: Any) -> Any:
        """A refused call gets a result if a model is owed one or the run goes on, and raises otherwise."""
        call = step._call
        assert call
        if not isinstance(result, Refusal):
            return self.shown(result, call.failed)
        if stopped := result._stopped:
            is_owed = call.asked_for and stopped.status is Status.INCOMPLETE and not call.run.is_aborted()
            is_first = (stopped.stop.bound == "breaker" or not result.stop) and stopped.run.once(
                f"told:{self._name}"
            )
            if not (is_owed or (is_first and stopped.status is Status.INCOMPLETE)):
                raise exceeded(call.run, stopped)
        returns_text = self._signature and self._signature.return_annotation in (str, "str")
        return result.text if returns_text else dict(result)
