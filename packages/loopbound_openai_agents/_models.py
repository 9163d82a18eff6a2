"""Put each model call through the run, so that a model that sends no request is counted too."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any, cast

from agents import (
    Agent,
    Model,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelRetryNormalizedError,
    RunConfig,
)
from agents.run_internal import run_loop

from loopbound import current_run
from loopbound.adapter import ModelStep, is_refusal, labelled, patch
from loopbound_openai_agents._errors import refusals_for_the_runner
from loopbound_openai_agents._frame import FRAME

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs")


def install() -> None:
    patch(run_loop, "get_model", _get_model)


def _get_model(original: Callable[..., Model], agent: Agent[Any], run_config: RunConfig) -> Model:
    """`Model` is abstract, so each class of model is patched when a run first meets it."""
    model = original(agent, run_config)
    if (frame := FRAME.get()) and current_run():
        frame.agent = agent
        for name, wrapper in (("get_response", _get_response), ("stream_response", _stream_response)):
            if name in vars(model):
                raise TypeError(f"loopbound cannot count a {name} that is set on one model. Subclass Model.")
            patch(type(model), name, wrapper)
        patch(type(model), "get_retry_advice", _get_retry_advice)
    return model


def _get_retry_advice(
    original: Callable[..., ModelRetryAdvice | None], model: Model, request: ModelRetryAdviceRequest
) -> ModelRetryAdvice | None:
    """A refusal is final, whatever the user's retry policy says."""
    if is_refusal(request.error):
        return ModelRetryAdvice(suggested=False, normalized=ModelRetryNormalizedError(is_abort=True))
    return original(model, request)


def _step(model: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelStep:
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    name, frame = getattr(model, "model", ""), FRAME.get()
    label: AbstractContextManager[None] = labelled(frame.agent.name) if frame else nullcontext()
    with label:
        return ModelStep(
            name if isinstance(name, str) else "",
            (given.get("system_instructions"), given.get("input")),
            offers_tools=bool(given.get("tools") or given.get("handoffs")),
        )


def _reply(response: Any) -> dict[str, Any]:
    """The SDK fills in zeros for a model that reports no usage."""
    usage = response.usage if response.usage and response.usage.total_tokens else None
    return {"object": "response", "output": response.output, "usage": usage}


async def _get_response(
    original: Callable[..., Awaitable[ModelResponse]], model: Model, /, *args: Any, **kwargs: Any
) -> ModelResponse:
    if not current_run():
        return await original(model, *args, **kwargs)
    responses = []

    async def ask() -> dict[str, Any]:
        responses.append(await original(model, *args, **kwargs))
        return _reply(responses[0])

    with refusals_for_the_runner():
        await _step(model, args, kwargs).acall(ask)
    return responses[0]


def _stream_response(
    original: Callable[..., AsyncIterator[Any]], model: Model, /, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    if not current_run():
        return original(model, *args, **kwargs)
    return _stream(_step(model, args, kwargs), lambda: original(model, *args, **kwargs))


async def _stream(step: ModelStep, start: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
    async def events() -> AsyncIterator[Any]:  # a model may begin its work when it is called
        stream = start()
        try:
            async for event in stream:
                yield event
        finally:
            if hasattr(stream, "aclose"):
                await stream.aclose()

    with refusals_for_the_runner():
        async with aclosing(cast(AsyncGenerator[Any], step.astream(events(), _last_reply))) as counted:
            async for event in counted:
                yield event


def _last_reply(events: list[Any]) -> object:
    return next((_reply(event.response) for event in reversed(events) if hasattr(event, "response")), None)
