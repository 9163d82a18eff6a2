"""Put each model call through the run.

The framework saves a conversation only if its tool loop ends without an error. So a refused call becomes an
empty reply, which ends the loop, and the stop is raised afterwards.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, cast

from agent_framework import ChatContext, ChatMiddleware, ChatResponse, ChatResponseUpdate, ResponseStream

from loopbound.adapter import Invocation, ModelStep, is_refusal, plain_reply
from loopbound_agent_framework._tools import leavable_copy

Stream = ResponseStream[ChatResponseUpdate, ChatResponse[Any]]
UNSENT = "loopbound_unsent"
"""In a session's state: tool results that reach the history only with the next model call."""


class ModelCalls(ChatMiddleware):
    def __init__(self, invocation: Invocation, depth: int) -> None:
        self._invocation, self.depth = invocation, depth
        self._tools: list[object] = []
        self.tools_were_off = False

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        options = context.options or {}
        tools = options.get("tools") or []
        self.tools_were_off = bool(tools) and options.get("tool_choice") == "none"
        if self._invocation.has_set_deadline:
            self._tools = tools[:] = [tool if tool in self._tools else leavable_copy(tool) for tool in tools]
        model = options.get("model") or getattr(context.client, "model", None) or ""
        step = ModelStep(model, context.messages, offers_tools=bool(tools))
        if context.stream:
            await call_next()
            context.result = self._streamed(context, step, cast(Stream, context.result))
            return

        async def ask() -> object:
            await call_next()
            _sent(context)
            return _plain(cast(ChatResponse[Any], context.result))

        try:
            await step.acall(ask)
        except Exception as error:
            context.result = self._refused(context, error)

    def _streamed(self, context: ChatContext, step: ModelStep, inner: Stream) -> Stream:
        empty: ChatResponse[Any] | None = None

        async def updates() -> AsyncIterator[ChatResponseUpdate]:
            nonlocal empty
            steps = step.astream(inner, lambda seen: _plain(ChatResponse.from_updates(seen)))
            asks_for_tools = False
            try:
                async with inner, aclosing(cast(AsyncGenerator[ChatResponseUpdate, None], steps)):
                    async for update in steps:
                        asks_for_tools |= any(item.type == "function_call" for item in update.contents)
                        yield update
                _sent(context)
            except Exception as error:
                if asks_for_tools:  # half a tool call must not be saved
                    raise
                empty = self._refused(context, error)

        async def reply(_: object) -> ChatResponse[Any]:
            return empty or await inner.get_final_response()

        return ResponseStream(updates(), finalizer=reply)

    def _refused(self, context: ChatContext, error: Exception) -> ChatResponse[Any]:
        if not (is_refusal(error) and self._invocation.run.stop):
            raise error
        self.tools_were_off = False
        if context.session and (context.options or {}).get("conversation_id"):
            context.session.state[UNSENT] = [each for each in context.messages if each.role == "tool"]
        return ChatResponse(messages=[])


def _sent(context: ChatContext) -> None:
    if context.session:
        context.session.state.pop(UNSENT, None)


def _plain(reply: ChatResponse[Any]) -> object:
    usage, items = reply.usage_details or {}, [item for each in reply.messages for item in each.contents]
    calls = [(item.name, item.arguments) for item in items if item.type == "function_call"]
    return plain_reply(reply.text, calls, usage.get("input_token_count"), usage.get("output_token_count"))
