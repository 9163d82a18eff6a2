"""Put LangChain's model calls through the run, so that those which send no request count too."""

import asyncio
import operator
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from copy import copy
from functools import partial, reduce
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages.ai import AIMessageChunk, add_ai_message_chunks
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from loopbound import BudgetExceeded
from loopbound.adapter import (
    Adapter,
    ModelStep,
    in_a_run,
    is_refusal,
    optional,
    patch,
    raise_if_stopped,
    require,
)
from loopbound_langgraph._config import Joined
from loopbound_langgraph._place import PLACE, is_asking


class Stopped(BudgetExceeded, GraphBubbleUp):
    """A stop inside a node. Retry and fallback middleware let this kind of error through."""


@optional("A model that sends no request is not counted, and a stop may be retried", hard=False)
def watch_models() -> None:
    require(BaseChatModel, "_combine_llm_outputs")
    for owner in (BaseChatModel, BaseLLM):
        patch(owner, "generate", in_a_run(_generate))
        patch(owner, "agenerate", in_a_run(_agenerate))
    patch(AsyncCallbackManager, "on_llm_start", in_a_run(_on_llm_start))


def _on_llm_start(original: Callable[..., Any], manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Beside a handler that runs inline, as ours do, LangChain leaves the others out of this one event."""
    manager = copy(manager)
    manager.handlers = [each for each in manager.handlers if not isinstance(each, Adapter | Joined)]
    return original(manager, *args, **kwargs)


@contextmanager
def stops_bubble_up() -> Iterator[None]:
    """Give every form of a refusal, such as an SDK's error, the one form that a graph handles best."""
    try:
        yield
    except Exception as error:
        if isinstance(error, GraphBubbleUp) or not is_refusal(error):
            raise
        in_node = PLACE.get().node
        if in_node and is_asking():
            raise GraphInterrupt from None
        try:
            if not isinstance(error, BudgetExceeded):
                raise_if_stopped()
            raise
        except BudgetExceeded as stop:
            raise (Stopped if in_node else BudgetExceeded)(stop.outcome) from None


def step_for(model: Any, prompt: object, options: dict[str, Any], read: Any = None) -> ModelStep:
    names = [getattr(model, key, None) for key in ("model_name", "model", "model_id")]
    name = next((each for each in (options.get("model"), *names) if isinstance(each, str)), "")
    return ModelStep(name, prompt, offers_tools=bool(options.get("tools")), read=read)


def _reply(result: LLMResult) -> object:
    """LangChain marks a chat model's cached reply with a cost of zero, and gives an LLM's no run."""
    first = next((each for generations in result.generations for each in generations), None)
    message, usage = getattr(first, "message", None), (result.llm_output or {}).get("token_usage")
    if not result.run or (getattr(message, "usage_metadata", None) or {}).get("total_cost") == 0:
        return None
    return message or {"text": first.text if first else "", "usage": usage or {}}


def _calls(original: Any, model: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[ModelStep, Any]]:
    """A chat model makes one call for each prompt. An LLM may send them all in one."""
    is_chat = isinstance(model, BaseChatModel)
    prompts, *rest = args or (kwargs.pop("messages" if is_chat else "prompts"),)
    for part in [[each] for each in prompts] if is_chat and prompts else [prompts]:
        yield step_for(model, part, kwargs, _reply), partial(original, model, part, *rest, **kwargs)
        kwargs.pop("run_id", None)  # that is the first prompt's


def _joined(model: Any, results: list[Any]) -> Any:
    if error := next((each for each in results if isinstance(each, BaseException)), None):
        raise error
    generations = [each for result in results for each in result.generations]
    if (node := PLACE.get().node) and generations and generations[-1]:
        node.reply = getattr(generations[-1][0], "message", None)
    if len(results) == 1:
        return results[0]
    output = model._combine_llm_outputs([result.llm_output for result in results])
    runs = [each for result in results for each in result.run or ()]
    return LLMResult(generations=generations, llm_output=output, run=runs)


def _generate(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    with stops_bubble_up():
        return _joined(model, [step.call(body) for step, body in _calls(original, model, args, kwargs)])


async def _agenerate(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in LangChain, every prompt ends before the first error is raised."""
    calls = [step.acall(body) for step, body in _calls(original, model, args, kwargs)]
    with stops_bubble_up():
        results = await asyncio.gather(*calls, return_exceptions=True) if calls[1:] else [await calls[0]]
        return _joined(model, results)


def whole(chunks: list[Any]) -> object:
    """What a stream adds up to, or else its last chunk. Text and messages are joined in one pass."""
    if chunks and isinstance(last := chunks[-1], dict) and last.keys() >= {"event", "run_id", "data"}:
        return last["data"].get("output")
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    with suppress(Exception):
        if all(isinstance(chunk, AIMessageChunk) for chunk in chunks):
            return add_ai_message_chunks(*chunks)
        return reduce(operator.add, chunks)
    return chunks[-1]


def stream_model(step: Callable[[], ModelStep], chunks: Iterator[Any]) -> Generator[Any, None, None]:
    with stops_bubble_up():
        yield from step().stream(chunks, whole)


async def astream_model(step: Callable[[], ModelStep], chunks: Any) -> AsyncGenerator[Any, None]:
    with stops_bubble_up():
        async with aclosing(cast(AsyncGenerator[Any, None], step().astream(chunks, whole))) as counted:
            async for chunk in counted:
                yield chunk
