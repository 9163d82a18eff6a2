"""Put each call of a model client through the run, so that one which sends no request counts too."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from autogen_core.models import ChatCompletionClient, CreateResult

from loopbound import current_run
from loopbound.adapter import ModelStep, aeach_step, is_refusal, patch_family, raise_if_stopped


def install() -> None:
    patch_family(ChatCompletionClient, {"create": _create, "create_stream": _create_stream})


async def _create(
    original: Callable[..., Awaitable[CreateResult]], client: ChatCompletionClient, /, *args: Any, **kw: Any
) -> CreateResult:
    if not current_run():
        return await original(client, *args, **kw)
    step, results = _step(client, args, kw), []

    async def call() -> object:
        results.append(await original(client, *args, **kw))
        await _settle_if_cached(step, client, results[0])
        return _reply(results)

    with _stop_first():
        await step.acall(call)
    return results[0]


def _create_stream(
    original: Callable[..., AsyncGenerator[Any, None]], client: ChatCompletionClient, /, *args: Any, **kw: Any
) -> AsyncIterator[Any]:
    if not current_run():
        return original(client, *args, **kw)
    step = _step(client, args, kw)

    async def chunks() -> AsyncIterator[Any]:
        async with aclosing(original(client, *args, **kw)) as stream:
            async for chunk in stream:
                await _settle_if_cached(step, client, chunk)
                yield chunk

    return aeach_step(step.astream(chunks(), _reply), _stop_first)


@contextmanager
def _stop_first() -> Iterator[None]:
    """A wrap-up that fails, or a cut reply that the client cannot parse, must not hide the stop."""
    try:
        yield
    except Exception as error:
        if not is_refusal(error):
            raise_if_stopped()
        raise


def _step(client: ChatCompletionClient, args: tuple[Any, ...], kw: dict[str, Any]) -> ModelStep:
    model = getattr(client, "_create_args", {}).get("model") or type(client).__name__
    return ModelStep(model, args[0] if args else kw.get("messages"), offers_tools=bool(kw.get("tools")))


async def _settle_if_cached(step: ModelStep, client: ChatCompletionClient, result: object) -> None:
    # `cached` alone proves nothing: ReplayChatCompletionClient sets it on every reply.
    is_hit = isinstance(result, CreateResult) and result.cached
    if is_hit and any(kind.__name__ == "ChatCompletionCache" for kind in type(client).__mro__):
        await step.afinish(cached=True)


def _reply(chunks: list[Any]) -> object:
    if not (chunks and isinstance(result := chunks[-1], CreateResult)):
        return "".join(map(str, chunks))
    reply: dict[str, Any] = {"text": result.content}
    if not isinstance(result.content, str):
        reply = {"text": result.thought, "tool_calls": result.content}
    if result.usage.prompt_tokens or result.usage.completion_tokens:  # AutoGen writes 0 for "not reported"
        reply["usage"] = result.usage
    return reply
