"""Put each call of a model client through the run, so that one which sends no request counts too."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from autogen_core.models import ChatCompletionClient, CreateResult

from loopbound.adapter import ModelStep, aeach_step, in_a_run, is_refusal, patch_family, raise_if_stopped


def install() -> None:
    patch_family(ChatCompletionClient, {"create": in_a_run(_create), "create_stream": in_a_run(_stream)})


async def _create(original: Any, client: ChatCompletionClient, /, *args: Any, **kw: Any) -> Any:
    with _stop_first():
        return await _step(client, args, kw).acall(partial(original, client, *args, **kw))


def _stream(original: Any, client: ChatCompletionClient, /, *args: Any, **kw: Any) -> AsyncIterator[Any]:
    chunks = aeach_step(partial(original, client, *args, **kw), nullcontext)  # called once it is admitted
    return aeach_step(_step(client, args, kw).astream(chunks), _stop_first)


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
    prompt = args[0] if args else kw.get("messages")
    return ModelStep(model, prompt, offers_tools=bool(kw.get("tools")), read=partial(_reply, client))


def _reply(client: ChatCompletionClient, result: object) -> object:
    if not isinstance(result, CreateResult):  # the text of a stream that ended early
        return str(result)
    # `cached` alone proves nothing: ReplayChatCompletionClient sets it on every reply.
    if result.cached and any(kind.__name__ == "ChatCompletionCache" for kind in type(client).__mro__):
        return None
    reply: dict[str, Any] = {"text": result.content}
    if not isinstance(result.content, str):
        reply = {"text": result.thought, "tool_calls": result.content}
    if result.usage.prompt_tokens or result.usage.completion_tokens:  # AutoGen writes 0 for "not reported"
        reply["usage"] = result.usage
    return reply
