"""Wrap the methods that start a runnable. With no budget in the call and no run open, they do nothing.

A callback alone could not hold a run: it cannot end a hung call, and what it sets leaks out of a stream.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from loopbound import current_run
from loopbound.adapter import aeach_step, capture, each_step, once, patch_family
from loopbound_langgraph import _config, _limits, _models, _nodes, _streams
from loopbound_langgraph._graphs import astream_graph, stream_graph
from loopbound_langgraph._invocation import Bounded, Call, watch_work
from loopbound_langgraph._place import PLACE, Place, at

_WHOLE = ("invoke", "batch")
_STREAMED = ("stream", "transform", "batch_as_completed", "stream_events")
_OF_A_NODE = ("invoke", "ainvoke", "astream")
_METHODS = [prefix + name for name in _WHOLE + _STREAMED for prefix in ("", "a")]


def watch_runnables() -> None:
    wrappers = {name: partial(_enter, name) for name in _METHODS if hasattr(Runnable, name)}
    patch_family(Runnable, wrappers, each_override=True)


def _enter(method: str, original: Callable[..., Any], runnable: Any, /, *args: Any, **kwargs: Any) -> Any:
    config = args[1] if len(args) > 1 else kwargs.get("config")
    configs = config if isinstance(config, list | tuple) else [config]
    place = PLACE.get()

    marks = [
        each for one in configs[:1] for each in _config.handlers(one) if isinstance(each, _config.Joined)
    ]
    if marks and marks[-1].place.adapters[-1] not in place.adapters:  # a thread dropped the context
        found = marks[-1].place._replace(graphs=None, answer=None)
        found = found._replace(adapters=(*place.adapters, *found.adapters))
        block = partial(_back, found, capture() if current_run() else marks[-1].rejoin)
        return _within(method, block, partial(_enter, method, original, runnable, *args, **kwargs))

    _config.refuse_keyword(method, kwargs.get("callbacks"))
    new = [it for one in configs for it in _config.adapters_of(runnable, one) if it not in place.adapters]
    ends = isinstance(runnable, CompiledStateGraph) and "batch" not in method
    ends = ends and any(getattr(it, "on_stop", None) for it in new)
    # These calls lead to the graph's stream, where the run then opens and an ending can be shown.
    if new and kwargs.get("version") != "v3" and not (ends and not method.endswith("stream")):
        if isinstance(config, Mapping | None):
            return _start(new[0], ends, method, original, runnable, args, kwargs)
        if method in ("batch", "abatch") and original is not inspect.unwrap(getattr(Runnable, method)):
            return getattr(Runnable, method)(runnable, *args, **kwargs)  # one config, and one run, for each

    if not (run := current_run()):
        return original(runnable, *args, **kwargs)
    if not (place.adapters or place.frame):  # a bare run; otherwise an outer call has seen to it
        once(watch_work)
    if place.enforces:
        runnable = _limits.without_default_limit(runnable)
        if (own := _limits.with_own_steps(runnable, config)) is not config:
            args, kwargs = (
                ((args[0], own, *args[2:]), kwargs) if args[1:] else (args, kwargs | {"config": own})
            )
    if place.frame and method in _OF_A_NODE and args and _nodes.starts_a_node(config, place):
        node = _nodes.Execution(run, place.frame, args[0], config)
        return getattr(node, method)(partial(_enter, method, original, runnable, *args, **kwargs))
    result = original(runnable, *args, **kwargs)
    if method.endswith("stream") and isinstance(runnable, Pregel):
        result = (stream_graph if method == "stream" else astream_graph)(run, runnable, result)
    elif method.endswith("stream") and isinstance(runnable, BaseChatModel | BaseLLM):
        step = partial(_models.step_for, runnable, args[0] if args else kwargs.get("input"), kwargs)
        result = (_models.stream_model if method == "stream" else _models.astream_model)(step, result)
    else:
        return result
    rejoin = capture(or_deeper=True)  # it may be read elsewhere
    return _within(method, partial(_back, place, rejoin), lambda: result)


def _start(
    adapter: Any, ends: bool, method: str, original: Any, runnable: Any, args: Any, kwargs: Any
) -> Any:
    given = args[0] if args else kwargs.pop("inputs" if "batch" in method else "input")
    call = Call(runnable, given, args[1] if args[1:] else kwargs.pop("config", None), kwargs)
    bounded = Bounded(adapter, call, is_batch=method.endswith("batch"), on_stop=ends and adapter.on_stop)

    def work() -> Any:
        return _enter(method, original, *bounded.prepared[:3], *args[2:], **kwargs)

    def start() -> Any:
        if method.removeprefix("a") in _STREAMED:
            return (_streams.stream if method in _STREAMED else _streams.astream)(bounded, work)
        return bounded.call(work) if method in _WHOLE else bounded.acall(work)

    block = partial(_back, PLACE.get(), capture(or_deeper=True)) if current_run() else nullcontext
    return _within(method, block, start)


@contextmanager
def _back(place: Place, rejoin: Callable[[], Any]) -> Iterator[None]:
    with rejoin(), at(place):
        yield


def _within(method: str, block: Callable[[], Any], work: Callable[[], Any]) -> Any:
    """Do `work`, which is a call of that method, in `block`. A stream leaves the block at each chunk."""

    async def awaited() -> Any:
        with block():
            return await work()

    if method.removeprefix("a") in _STREAMED:
        return (each_step if method in _STREAMED else aeach_step)(work, block)
    if method not in _WHOLE:
        return awaited()
    with block():
        return work()
