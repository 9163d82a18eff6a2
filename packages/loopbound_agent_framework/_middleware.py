"""One run of an agent, under a budget."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    AgentResponseUpdate,
    FunctionInvocationConfiguration,
    MiddlewareTermination,
    ResponseStream,
)

from loopbound.adapter import Adapter, Invocation, decision_from, while_running
from loopbound_agent_framework._limits import budget_from, default_lifted, described
from loopbound_agent_framework._models import UNSENT, ModelCalls
from loopbound_agent_framework._names import name_of, name_sub_agents
from loopbound_agent_framework._tools import ToolCalls

T = TypeVar("T")
Next = Callable[[], Awaitable[None]]
Stream = ResponseStream[AgentResponseUpdate, AgentResponse[Any]]


class BudgetMiddleware(Adapter, AgentMiddleware):
    """Put each run of an agent under `budget`. With none, join the open run or enforce the client's limits.

    `tenant`, `caps`, `run_id`, `task` and `decision` are values, or functions of the `AgentContext`.
    """

    async def process(self, context: AgentContext, call_next: Next) -> None:
        run = _AgentRun(self, context)
        await (run.begin_stream(call_next) if context.stream else run.respond(call_next))


class _AgentRun(Invocation):
    def __init__(self, adapter: Adapter, context: AgentContext) -> None:
        client = getattr(context.agent, "client", None)
        self._limits = getattr(client, "function_invocation_configuration", FunctionInvocationConfiguration())
        self._context = context
        self._response: AgentResponse[Any] | None = None

        # An agent and one of its runs can each have a budget. They nest, and the inner one takes the calls.
        others = context.client_kwargs.get("middleware") or []
        depth = next((each.depth + 1 for each in others if isinstance(each, ModelCalls)), 0)
        self._key = f"agent-framework:{depth}:{context.session.session_id}" if context.session else None
        given = [item for message in context.messages for item in message.contents]
        responses = [item for item in given if item.type == "function_approval_response"]
        answers = {it.function_call.call_id: it.approved is True for it in responses if it.function_call}
        resumes = self._key if answers or any(item.type == "function_result" for item in given) else None
        native = partial(budget_from, self._limits)
        decision = decision_from(answers.values())
        super().__init__(
            adapter, context, native, resumes=resumes, decision=decision, hooks=[name_sub_agents]
        )
        if context.session and not depth:
            context.messages = [*context.session.state.get(UNSENT, ()), *context.messages]
        self._models = ModelCalls(self, depth)
        tools = ToolCalls({call for call, approved in answers.items() if approved})
        others = [each for each in others if not isinstance(each, ModelCalls | ToolCalls)]
        context.client_kwargs["middleware"] = [*others, self._models, tools]

    async def _do(self, work: Awaitable[T]) -> T:
        lift = partial(default_lifted, self._limits)
        with self.active(name_of(self._context.agent)):
            return await (while_running(work, lift) if self.enforces else work)

    async def respond(self, call_next: Next) -> None:
        async def work() -> str | None:
            try:
                await self._do(call_next())
            finally:  # other middleware may end the run with a result of its own
                self._response = cast(AgentResponse[Any] | None, self._context.result)
            return self._response.text if self._response else None

        await self.acall(work)

    async def begin_stream(self, call_next: Next) -> None:
        await self.aopen()
        try:
            await self.until_deadline(self._do(call_next()))
        except MiddlewareTermination as end:
            self._context.result = self._context.result or end.result
        except BaseException as error:
            await self.aclose(error=error)
            raise
        if inner := cast(Stream | None, self._context.result):
            updates = self.astream(self._updates(inner))
            self._context.result = ResponseStream(updates, finalizer=lambda _: inner.get_final_response())
        else:
            await self.aclose()

    async def _updates(self, inner: Stream) -> AsyncIterator[AgentResponseUpdate]:
        async with inner:
            while update := await self._do(anext(inner, None)):
                # After an interruption nothing more is read, so first let the framework save the history.
                if not (self.run.stop and self.run.stop.bound in ("seconds", "killed")):
                    yield update
            self._response = await self._do(inner.get_final_response())
        self.run.value = self._response.text

    def ending(self, value: Any, error: BaseException | None) -> str | None:
        if not self._response:
            return None
        self.run.partial = self._response.messages
        options = {**getattr(self._context.agent, "default_options", {}), **(self._context.options or {})}
        if self._models.tools_were_off and options.get("tool_choice") != "none":
            self.framework_limit(described(self._limits))
        # With no session nothing can resume the run, but it is still paused and not complete.
        return (self._key or self.run.run_id) if self._response.user_input_requests else None
