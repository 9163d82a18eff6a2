"""Put each model call through the run, so that a model that sends no request is counted too."""

from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from functools import partial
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
    if hasattr(run_loop, "defer_model_dispatch"):
        patch(run_loop, "defer_model_dispatch", _for_the_real_model)


def _for_the_real_model(original: Callable[..., None], model: Any, /, *args: Any) -> None:
    """The SDK leaves a callback here for the model, which claims it only if it was left for itself."""
    original(model._model if isinstance(model, _CountedModel) else model, *args)


def _get_model(original: Callable[..., Model], agent: Agent[Any], /, *args: Any, **kwargs: Any) -> Any:
    model = original(agent, *args, **kwargs)
    if not ((frame := FRAME.get()) and current_run()):
        return model
    frame.agent = agent
    if id(model) not in frame.models:
        kind = _Like("CountedModel", (_CountedModel,), {"_kind": type(model)})
        frame.models[id(model)] = kind(model, frame)
    return frame.models[id(model)]


class _Like(type):
    """The SDK also looks things up on `type(model)`."""

    def __getattr__(cls, name: str) -> Any:
        return getattr(vars(cls)["_kind"], name)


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
        with refusals_for_the_runner():
            return await self._step(args, kwargs).acall(partial(self._model.get_response, *args, **kwargs))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        # A model may begin its work when it is called, so that waits until the call is admitted.
        events = aeach_step(partial(self._model.stream_response, *args, **kwargs), nullcontext)
        return aeach_step(self._step(args, kwargs).astream(events, _last_response), refusals_for_the_runner)

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModelStep:
        given, name = dict(zip(_PARAMETERS, args, strict=False)) | kwargs, getattr(self._model, "model", "")
        with labelled(self._frame.agent.name):
            return ModelStep(
                name if isinstance(name, str) else "",
                (given.get("system_instructions"), given.get("input")),
                offers_tools=bool(given.get("tools") or given.get("handoffs")),
                reads_usage=True,
                read=_reply,
            )


def _reply(response: Any) -> object:
    """The SDK fills in zeros for a model that reports no usage."""
    if response is None:  # a stream that ended early
        return ""
    usage = response.usage if response.usage and response.usage.total_tokens else None
    return {"object": "response", "output": response.output, "usage": usage}


def _last_response(events: list[Any]) -> object:
    return next((event.response for event in reversed(events) if hasattr(event, "response")), None)
