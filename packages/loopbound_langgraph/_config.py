"""Find the budgets that a call carries, and mark its config so that what it calls joins the run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.channels import UntrackedValue
from langgraph.pregel import Pregel

from loopbound.adapter import Adapter
from loopbound_langgraph._place import PLACE, Place

CHANNEL = "loopbound"
_CONFIGURED = (Pregel, RunnableBindingBase, DynamicRunnable)
_WHERE = 'Give it to the graph or chain: invoke(inputs, {"callbacks": [BudgetCallback(budget)]}).'


class Carrier(UntrackedValue[Any]):
    """An empty channel, by which a compiled agent carries its middleware. It costs no node and no step."""

    adapter: Adapter


class Joined(GraphCallbackHandler):
    """Goes wherever the config goes, so that a thread which is handed only that is still in the run."""

    ignore_llm = ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = run_inline = True

    def __init__(self, place: Place, rejoin: Callable[[], AbstractContextManager[None]]) -> None:
        self.place, self.rejoin = place, rejoin

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        """The only sign of a breakpoint, at which no node runs."""
        if (frame := PLACE.get().frame) and event.status in ("interrupt_before", "interrupt_after"):
            frame.is_unfinished = frame.interrupted = True

    def __deepcopy__(self, memo: object) -> "Joined":
        return self


def handlers(config: object) -> list[Any]:
    return _listed(config.get("callbacks")) if isinstance(config, Mapping) else []


def _listed(callbacks: object) -> list[Any]:
    if isinstance(callbacks, BaseCallbackManager):
        return callbacks.handlers
    return callbacks if isinstance(callbacks, list) else []


def layers(runnable: Any) -> Iterator[Any]:
    """A runnable, and what it binds."""
    yield runnable
    while isinstance(runnable, RunnableBindingBase):
        yield (runnable := runnable.bound)


def own_configs(runnable: Any) -> list[Mapping[str, Any]]:
    return [it.config for it in layers(runnable) if isinstance(it, _CONFIGURED) and it.config]


def adapters_of(runnable: Any, config: object) -> list[Adapter]:
    found = [each for one in (config, *own_configs(runnable)) for each in handlers(one)]
    for layer in layers(runnable):
        if isinstance(layer, Pregel) and isinstance(channel := layer.channels.get(CHANNEL), Carrier):
            found.append(channel.adapter)
    built_in = _listed(getattr(runnable, "__dict__", {}).get("callbacks"))
    if any(isinstance(each, Adapter) for each in built_in):
        if isinstance(runnable, BaseLanguageModel | BaseTool):
            name = type(runnable).__name__
            raise TypeError(f"In {name}(callbacks=...), each call would get a new budget. {_WHERE}")
        found += built_in
    if any(isinstance(each, type) and issubclass(each, Adapter) for each in found):
        raise TypeError(f"The callbacks hold a budget's class and not an instance of it. {_WHERE}")
    return [each for each in found if isinstance(each, Adapter)]


def refuse_keyword(method: str, callbacks: object) -> None:
    """A graph accepts any keyword, and would run with no bounds."""
    if any(isinstance(each, Adapter) for each in _listed(callbacks)):
        raise TypeError(f"{method}(callbacks=...) is ignored, so this call would have no bounds. {_WHERE}")


def ambient() -> Mapping[str, Any]:
    """The config of the runnable that the calling code is in."""
    return var_child_runnable_config.get() or {}


def marked(runnable: Any, config: Mapping[str, Any], mark: Joined) -> tuple[Any, dict[str, Any]]:
    """Add `mark` to the callbacks that are in force. A call's own may replace all the others."""
    callbacks = config.get("callbacks")
    if callbacks is None and isinstance(runnable, Pregel) and handlers(runnable.config):
        return runnable.with_config(callbacks=[mark]), dict(config)
    if callbacks is None:
        callbacks = ambient().get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return runnable, {**config, "callbacks": [*(callbacks or ()), mark]}
    callbacks = callbacks.copy()
    callbacks.add_handler(mark)
    return runnable, {**config, "callbacks": callbacks}


def without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
