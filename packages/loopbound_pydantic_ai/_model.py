"""Put each model request through the run, so that a model which uses no HTTP client counts too."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from loopbound.adapter import ModelStep, plain_reply


class BoundedModel(WrapperModel):
    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        ask = partial(self.wrapped.request, messages, model_settings, model_request_parameters)
        return await self._step(messages, model_request_parameters).acall(ask)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        step = self._step(messages, model_request_parameters)
        opening = self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
        await step.aadmit()
        try:
            async with AsyncExitStack() as stack:
                with step.active():
                    stream = await stack.enter_async_context(opening)
                yield stream
        except BaseException as error:
            await step.afinish(error=error)
            raise
        await step.afinish(stream.get())

    def _step(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> ModelStep:
        return ModelStep(self.model_name, messages, offers_tools=bool(parameters.function_tools), read=_plain)


def _plain(reply: ModelResponse) -> object:
    calls = [(call.tool_name, call.args) for call in reply.tool_calls]
    return plain_reply(reply.text, calls, reply.usage.input_tokens, reply.usage.output_tokens)
