"""Put each model call through the run, so that a model that sends no request is counted too."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, nullcontext
from typing import Any

from agents import Agent, Model, ModelResponse, ModelRetryAdvice, ModelRetryNormalizedError
from agents.run_internal import run_loop

from loopbound import current_run
from loopbound.adapter import ModelStep, aeach_step, is_refusal, labelled, patch
from loopbound_openai_agents._errors import refusals_for_the_runner
from loopbound_openai_agents._frame import FRAME, Frame

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs")


def install() -> None:
    patch(run_loop, "get_model", _get_model)


def _get_model(original: Callable[..., Model], agent: Agent[Any], /, *args: Any, **kwargs: Any) -> Any:
    model = original(agent, *args, **kwargs)
    if not ((frame := FRAME.get()) and current_run()):
        return model
    frame.agent = agent
    return frame.models.setdefault(id(model), _CountedModel(model, frame))


class _CountedModel:
    """Stands in for a model during one call of the runner. The model and its class are left as they are."""

    def __init__(self, model: Model, frame: Frame) -> None:
        self._model, self._frame = model, frame

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def get_retry_advice(self, request: Any) -> ModelRetryAdvice | None:
        """A refusal is final, whatever the user's retry policy says."""
        if is_refusal(request.error):
            return ModelRetryAdvice(suggested=False, normalized=ModelRetryNormalizedError(is_abort=True))
        return self._model.get_retry_advice(request)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        responses = []

        async def ask() -> dict[str, Any]:
            responses.append(await self._model.get_response(*args, **kwargs))
            return _reply(responses[0])

        with refusals_for_the_runner():
            await self._step(args, kwargs).acall(ask)
        return responses[0]

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async def events() -> AsyncIterator[Any]:  # a model may begin its work when it is called
            stream = aeach_step(self._model.stream_response(*args, **kwargs), nullcontext)
            async with aclosing(stream):
                async for event in stream:
                    yield event

        return aeach_step(self._step(args, kwargs).astream(events(), _last_reply), refusals_for_the_runner)

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelStep:
        given, name = dict(zip(_PARAMETERS, args, strict=False)) | kwargs, getattr(self._model, "model", "")
        with labelled(self._frame.agent.name):
            return ModelStep(
                name if isinstance(name, str) else "",
                (given.get("system_instructions"), given.get("input")),
                offers_tools=bool(given.get("tools") or given.get("handoffs")),
                reads_usage=True,
            )


def _reply(response: Any) -> dict[str, Any]:
    """The SDK fills in zeros for a model that reports no usage."""
    usage = response.usage if response.usage and response.usage.total_tokens else None
    return {"object": "response", "output": response.output, "usage": usage}


def _last_reply(events: list[Any]) -> object:
    return next((_reply(event.response) for event in reversed(events) if hasattr(event, "response")), None)
