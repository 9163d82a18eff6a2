"""What a user adds: a callback, a middleware, or a wrapper for one node."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, Self, TypeVar, cast

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import Runnable, RunnableLambda
from typing_extensions import TypedDict

from loopbound import Budget, BudgetExceeded, current_run
from loopbound.adapter import Adapter, once
from loopbound_langgraph._config import CHANNEL, Carrier
from loopbound_langgraph._ending import OnStop, update_for
from loopbound_langgraph._entry import watch_runnables
from loopbound_langgraph._invocation import Bounded, Call
from loopbound_langgraph._place import PLACE

N = TypeVar("N")


class _Line(Adapter):
    def __init__(
        self, budget: Budget | None = None, *, on_stop: OnStop | None = None, **options: Any
    ) -> None:
        """Bound each invocation that this is given to.

        Args:
            budget: The limits for each run. With None, it joins the run that is open, or else makes the
                graph's own limits real.
            on_stop: Turns a stopped run's `Outcome` into an update of the graph's state, which is returned in
                place of raising `BudgetExceeded`. `stop_message` is one.
            **options: `tenant`, `caps`, `run_id`, `task` and `decision`, as for `Budget.run`. They are
                values, or functions of the invocation's config.
        """
        if not (on_stop is None or callable(on_stop)):
            raise TypeError(f"on_stop must be a function, such as stop_message, not {on_stop!r}.")
        super().__init__(budget, **options)
        self.on_stop = on_stop
        once(watch_runnables)  # again, after `unpatch`

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy in a copied config would start a second run


def _refuse_unbounded(line: Adapter) -> RuntimeError:
    return RuntimeError(
        f"{type(line).__name__} was reached with no run open, so this call would have no bounds. Start the "
        "work with invoke, stream, batch, astream_events or an async form, or put it inside budget.run(...)."
    )


class BudgetCallback(_Line, BaseCallbackHandler):
    """Puts each invocation of a graph or runnable that has it in its config under `budget`.

    `tenant`, `caps`, `run_id`, `task` and `decision` are values, or functions of the invocation's config.
    With `on_stop`, a stopped graph does not raise: it ends on the update that this makes of the outcome.
    """

    raise_error = run_inline = True

    def _check(self, *_: Any, parent_run_id: object = None, **__: Any) -> None:
        if self not in PLACE.get().adapters and (parent_run_id is None or not current_run()):
            raise _refuse_unbounded(self)

    on_chain_start = on_chat_model_start = on_llm_start = on_tool_start = on_retriever_start = _check


class BudgetMiddleware(_Line, AgentMiddleware[Any, Any]):
    """Puts each invocation of a `create_agent` agent under `budget`. It takes `BudgetCallback`'s options."""

    @functools.cached_property
    def state_schema(self) -> type[AgentState[Any]]:  # type: ignore[override]
        carrier = Carrier(object)
        carrier.adapter = self
        fields = {CHANNEL: NotRequired[Annotated[object, carrier, PrivateStateAttr]]}
        return cast("type[AgentState[Any]]", cast(Any, TypedDict)("BudgetState", fields))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if self not in PLACE.get().adapters:
            raise _refuse_unbounded(self)
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self.wrap_model_call(request, handler)


def bounded_node(node: N, budget: Budget, *, on_stop: OnStop | None = None) -> N:
    """`node`, a function or a runnable, with `budget` for each execution, inside the run's own.

    A stop on that budget stops the graph, unless `on_stop` turns its outcome into the node's update.

    Args:
        node: The node, as you would give it to `add_node`.
        budget: The limits for one execution.
        on_stop: Takes the `Outcome` of a stopped execution, and returns the node's update.
    """
    if not isinstance(budget, Budget):
        raise TypeError(f"Use bounded_node(node, budget) with a Budget, not {type(budget).__name__}.")
    if not isinstance(node, Runnable):
        return cast(N, _bounded_function(node, budget, on_stop))
    bounded = node.with_config(callbacks=[BudgetCallback(budget)])
    if not on_stop:
        return cast(N, bounded)
    run, arun = _with_on_stop(bounded.invoke, bounded.ainvoke, on_stop)
    return cast(N, RunnableLambda(run, arun, name=node.get_name()))


def _bounded_function(fn: Any, budget: Budget, on_stop: OnStop | None) -> Any:
    if not callable(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"bounded_node takes a runnable or a function that returns its update, not {fn!r}.")
    bounded = functools.partial(Bounded, Adapter(budget), Call(None, ..., None))
    run, arun = _with_on_stop(
        lambda *args, **kwargs: bounded().call(lambda: fn(*args, **kwargs)),
        lambda *args, **kwargs: bounded().acall(lambda: fn(*args, **kwargs)),
        on_stop,
    )
    is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
    return functools.wraps(fn, updated=())(arun if is_async else run)


def _with_on_stop(call: Any, acall: Any, on_stop: OnStop | None) -> tuple[Any, Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except BudgetExceeded as stop:
            return update_for(stop, on_stop)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        try:
            return await acall(*args, **kwargs)
        except BudgetExceeded as stop:
            return update_for(stop, on_stop)

    return run, arun
