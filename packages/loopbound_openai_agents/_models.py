"""Put each attempt at a model call through the run, so that a model that sends no request is counted too.

The hooks say whose call it is, but cannot admit it. The SDK may call `on_llm_start` in another task than the
model, and does so before a stream's input is in the session. No hook hears of an attempt that fails.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, Self, cast

from agents import ModelRetryAdvice, ModelRetryNormalizedError
from agents.run_internal import run_loop

from loopbound.adapter import ModelStep, in_a_run, is_refusal, labelled, patch, require_parameters
from loopbound_openai_agents._errors import refusals_for_the_runner
from loopbound_openai_agents._frame import FRAME

Advise = Callable[[Any], ModelRetryAdvice | None]


def install() -> None:
    require_parameters(run_loop, "get_response_with_retry", "get_response", "get_retry_advice")
    require_parameters(run_loop, "stream_response_with_retry", "get_stream", "get_retry_advice")
    patch(run_loop, "get_response_with_retry", in_a_run(_get))
    patch(run_loop, "stream_response_with_retry", in_a_run(_stream))


def _get(original: Any, *, get_response: Any, get_retry_advice: Advise, **options: Any) -> Any:
    async def attempt() -> Any:
        with refusals_for_the_runner():
            return await _step(get_retry_advice).acall(get_response)

    return original(get_response=attempt, get_retry_advice=partial(_advise, get_retry_advice), **options)


def _stream(original: Any, *, get_stream: Any, get_retry_advice: Advise, **options: Any) -> Any:
    def attempt() -> _Events:
        return _Events(get_stream, _step(get_retry_advice))

    return original(get_stream=attempt, get_retry_advice=partial(_advise, get_retry_advice), **options)


class _Events:
    """A model's stream, as one step. No generator: the SDK reads a failure first, and closes afterwards."""

    def __init__(self, begin: Callable[[], AsyncIterator[Any]], step: ModelStep) -> None:
        self._own: object = None
        self._counted = step.astream(self._read(begin), _last_response)

    async def _read(self, begin: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        self._own = events = begin()  # a model may begin its work here, so this waits for admission
        async for event in events:
            yield event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        with refusals_for_the_runner():
            return await anext(self._counted)

    async def aclose(self) -> None:
        async with aclosing(cast(AsyncGenerator[Any, None], self._counted)):
            if hasattr(self._own, "aclose"):
                await self._own.aclose()


def _advise(ask_the_model: Advise, request: Any) -> ModelRetryAdvice | None:
    """A refusal is final, whatever the user's retry policy says."""
    if is_refusal(request.error):
        return ModelRetryAdvice(suggested=False, normalized=ModelRetryNormalizedError(is_abort=True))
    return ask_the_model(request)


def _step(method_of_the_model: object) -> ModelStep:
    name = getattr(getattr(method_of_the_model, "__self__", None), "model", "")
    step = partial(ModelStep, name if isinstance(name, str) else "", reads_usage=True, read=_reply)
    if not (frame := FRAME.get()):  # the runner's call began before its run
        return step()
    agent = frame.agent
    offers_tools = bool(agent.tools or agent.handoffs or agent.mcp_servers)
    with labelled(agent.name):
        return step((frame.instructions, frame.history), offers_tools=offers_tools)


def _reply(response: Any) -> object:
    """The SDK fills in zeros for a model that reports no usage."""
    if response is None:  # a stream that ended early
        return ""
    usage = response.usage if response.usage and response.usage.total_tokens else None
    return {"object": "response", "output": response.output, "usage": usage}


def _last_response(events: list[Any]) -> object:
    return next((event.response for event in reversed(events) if hasattr(event, "response")), None)
