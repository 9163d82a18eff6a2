"""Wrap the methods that start a runnable. With no budget in the call and no run open, they do nothing.

A callback alone could not hold a run: it cannot end a hung call, and what it sets leaks out of a stream.
"""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

from loopbound import current_run
from loopbound.adapter import Adapter, capture, once, patch, require
from loopbound_langgraph import _calls, _config, _limits
from loopbound_langgraph._graphs import END, astream_graph, stream_graph
from loopbound_langgraph._invocation import Bounded, Call, watch_work
from loopbound_langgraph._models import astream_model, stream_model
from loopbound_langgraph._place import PLACE, Place, at

Block = Callable[[], AbstractContextManager[None]]
_SHAPES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("invoke", "batch"), _calls.call),
    **dict.fromkeys(("ainvoke", "abatch"), _calls.acall),
    **dict.fromkeys(("stream", "transform", "batch_as_completed", "stream_events"), _calls.stream),
    **dict.fromkeys(("astream", "atransform", "abatch_as_completed", "astream_events"), _calls.astream),
}


def watch_runnables() -> None:
    require(Runnable, *_SHAPES)
    patch(Runnable, "__init_subclass__", _init_subclass)
    classes: list[type] = [Runnable]
    for each in classes:
        _watch(each)
        classes += type.__subclasses__(each)


def _init_subclass(original: Callable[..., None], new: type, /, **kwargs: Any) -> None:
    original(new, **kwargs)
    _watch(new)


def _watch(owner: type) -> None:
    for name in _SHAPES.keys() & vars(owner).keys():
        if inspect.isfunction(vars(owner)[name]):
            patch(owner, name, partial(_enter, name))


def _enter(method: str, original: Callable[..., Any], runnable: Any, /, *args: Any, **kwargs: Any) -> Any:
    config = args[1] if len(args) > 1 else kwargs.get("config")
    configs = config if isinstance(config, list | tuple) else [config]
    place, shape = PLACE.get(), _SHAPES[method]
    again = partial(_enter, method, original, runnable, *args, **kwargs)

    marks = [
        each for one in configs[:1] for each in _config.handlers(one) if isinstance(each, _config.Joined)
    ]
    if marks and marks[-1].place.adapters[-1] not in place.adapters:  # a thread dropped the context
        found = marks[-1].place._replace(graphs=None, answer=None)
        found = found._replace(adapters=(*place.adapters, *found.adapters))
        return _within(shape, partial(_back, found, capture() if current_run() else marks[-1].rejoin), again)

    _config.refuse_keyword(method, kwargs.get("callbacks"))
    new = [it for one in configs for it in _config.adapters_of(runnable, one) if it not in place.adapters]
    if new and kwargs.get("version") != "v3":
        if isinstance(config, Mapping | None):
            return _start(new[0], method, original, runnable, args, kwargs)
        if method in ("batch", "abatch") and original is not inspect.unwrap(getattr(Runnable, method)):
            return getattr(Runnable, method)(runnable, *args, **kwargs)  # one config, and one run, for each

    if not (run := current_run()):
        return original(runnable, *args, **kwargs)
    if not (place.adapters or place.frame):  # a bare run; otherwise an outer call has seen to it
        once(watch_work)
    if place.enforces:
        runnable = _limits.without_default_limit(runnable)
        if (own := _limits.with_own_steps(runnable, config)) is not config:
            if len(args) > 1:
                args = (args[0], own, *args[2:])
            else:
                kwargs["config"] = own
    result = original(runnable, *args, **kwargs)
    if method not in ("stream", "astream"):
        return result
    if isinstance(runnable, Pregel):
        result = (stream_graph if method == "stream" else astream_graph)(run, runnable, result)
    elif isinstance(runnable, BaseChatModel | BaseLLM):
        prompt = args[0] if args else kwargs.get("input")
        result = (stream_model if method == "stream" else astream_model)(runnable, prompt, kwargs, result)
    else:
        return result
    return _within(shape, partial(_back, place, capture()), lambda: result)  # it may be read elsewhere


def _start(
    adapter: Adapter,
    method: str,
    original: Callable[..., Any],
    runnable: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    given = args[0] if args else kwargs.pop("inputs" if "batch" in method else "input")
    config = args[1] if len(args) > 1 else kwargs.pop("config", None)

    def work(call: Call) -> Any:
        return _enter(method, original, *call, *args[2:], **kwargs)

    bounded = Bounded(adapter, Call(runnable, given, config), is_batch=method.endswith("batch"))
    shape = _SHAPES[method]
    block = partial(_back, PLACE.get(), capture()) if current_run() else nullcontext
    return _within(shape, block, lambda: shape(bounded, work))


def _back(place: Place, rejoin: Block) -> AbstractContextManager[Any]:
    stack = ExitStack()
    stack.enter_context(rejoin())
    stack.enter_context(at(place))
    return stack


def _within(shape: object, block: Block, work: Callable[[], Any]) -> Any:
    """Do `work`, which has that shape, in `block`. A stream leaves the block at each chunk."""
    if shape is _calls.stream:
        return _pull_within(block, work)
    if shape is _calls.astream:
        return _apull_within(block, work)
    if shape is _calls.acall:
        return _await_within(block, work)
    with block():
        return work()


async def _await_within(block: Block, work: Callable[[], Any]) -> Any:
    with block():
        return await work()


def _pull_within(block: Block, work: Callable[[], Any]) -> Generator[Any, None, None]:
    with block():
        chunks = iter(work())
    try:
        while True:
            with block():
                chunk = next(chunks, END)
            if chunk is END:
                return
            yield chunk
    finally:
        with block():
            getattr(chunks, "close", tuple)()


async def _apull_within(block: Block, work: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    with block():
        chunks = aiter(work())
    try:
        while True:
            with block():
                chunk = await anext(chunks, END)
            if chunk is END:
                return
            yield chunk
    finally:
        if hasattr(chunks, "aclose"):
            with block():
                await chunks.aclose()
