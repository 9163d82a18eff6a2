"""Put LangChain's model calls through the run, so that those which send no request count too."""

import asyncio
import operator
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from copy import copy
from functools import reduce
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages.ai import AIMessageChunk, add_ai_message_chunks
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from loopbound import BudgetExceeded, current_run
from loopbound.adapter import Adapter, ModelStep, is_refusal, patch, raise_if_stopped, require
from loopbound_langgraph._config import Joined
from loopbound_langgraph._place import PLACE, is_asking


class Stopped(BudgetExceeded, GraphBubbleUp):
    """A stop inside a node. Retry and fallback middleware let this kind of error through."""


def watch_models() -> None:
    require(BaseChatModel, "_combine_llm_outputs")
    for owner in (BaseChatModel, BaseLLM):
        patch(owner, "generate", _generate)
        patch(owner, "agenerate", _agenerate)
    patch(AsyncCallbackManager, "on_llm_start", _on_llm_start)


def _on_llm_start(original: Callable[..., Any], manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Beside a handler that runs inline, as ours do, LangChain leaves the others out of this one event."""
    if current_run():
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


def _step(model: Any, prompt: object, options: dict[str, Any]) -> ModelStep:
    names = (
        options.get("model"),
        *(getattr(model, key, None) for key in ("model_name", "model", "model_id")),
    )
    name = next((each for each in names if isinstance(each, str)), "")
    return ModelStep(name, prompt, offers_tools=bool(options.get("tools")))


def _reply(result: LLMResult) -> object:
    first = next((each for generations in result.generations for each in generations), None)
    usage = (result.llm_output or {}).get("token_usage")
    return getattr(first, "message", None) or {"text": first.text if first else "", "usage": usage or {}}


def _is_cached(result: LLMResult) -> bool:
    """LangChain marks a chat model's cached reply with a cost of zero, and gives an LLM's no run."""
    return not result.run or (getattr(_reply(result), "usage_metadata", None) or {}).get("total_cost") == 0


def _parts(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[Any, ...]]:
    """A chat model makes one call for each prompt. An LLM may send them all in one."""
    is_chat = isinstance(model, BaseChatModel)
    prompts, *rest = args or (kwargs.pop("messages" if is_chat else "prompts"),)
    return [([each], *rest) for each in prompts] if is_chat and prompts else [(prompts, *rest)]


def _joined(model: Any, results: list[LLMResult]) -> LLMResult:
    if len(results) == 1:
        return results[0]
    return LLMResult(
        generations=[each for result in results for each in result.generations],
        llm_output=model._combine_llm_outputs([result.llm_output for result in results]),
        run=[each for result in results for each in result.run or ()],
    )


def _generate(original: Callable[..., LLMResult], model: Any, /, *args: Any, **kwargs: Any) -> LLMResult:
    if not current_run():
        return original(model, *args, **kwargs)
    results: list[LLMResult] = []

    def one(part: tuple[Any, ...]) -> None:
        def body() -> object:
            results.append(result := original(model, *part, **kwargs))
            if _is_cached(result):
                step.finish(cached=True)
            return _reply(result)

        step = _step(model, part[0], kwargs)
        step.call(body)

    with stops_bubble_up():
        for part in _parts(model, args, kwargs):
            one(part)
    return _joined(model, results)


async def _agenerate(
    original: Callable[..., Awaitable[LLMResult]], model: Any, /, *args: Any, **kwargs: Any
) -> LLMResult:
    if not current_run():
        return await original(model, *args, **kwargs)

    async def one(part: tuple[Any, ...]) -> LLMResult:
        async def body() -> object:
            results.append(result := await original(model, *part, **kwargs))
            if _is_cached(result):
                await step.afinish(cached=True)
            return _reply(result)

        results: list[LLMResult] = []
        step = _step(model, part[0], kwargs)
        await step.acall(body)
        return results[0]

    parts = _parts(model, args, kwargs)
    with stops_bubble_up():
        return _joined(model, await asyncio.gather(*map(one, parts))) if parts[1:] else await one(parts[0])


def whole(chunks: list[Any]) -> object:
    """What a stream adds up to, or else its last chunk. Text and messages are joined in one pass."""
    if all(isinstance(chunk, str) for chunk in chunks):
        return "".join(chunks)
    with suppress(Exception):
        if all(isinstance(chunk, AIMessageChunk) for chunk in chunks):
            return add_ai_message_chunks(*chunks)
        return reduce(operator.add, chunks)
    return chunks[-1]


def stream_model(
    model: Any, prompt: object, options: dict[str, Any], chunks: Iterator[Any]
) -> Generator[Any, None, None]:
    with stops_bubble_up():
        yield from _step(model, prompt, options).stream(chunks, whole)


async def astream_model(
    model: Any, prompt: object, options: dict[str, Any], chunks: AsyncGenerator[Any, None]
) -> AsyncGenerator[Any, None]:
    with stops_bubble_up():
        counted = cast(AsyncGenerator[Any, None], _step(model, prompt, options).astream(chunks, whole))
        async with aclosing(counted):
            async for chunk in counted:
                yield chunk
