"""One run of an agent, under a budget."""

from contextlib import ExitStack
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
    UsageLimits,
    UserError,
    UserPromptNode,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    NodeResult,
    WrapNodeRunHandler,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.messages import repair_messages
from pydantic_ai.models import Model

from loopbound import Budget, BudgetExceeded
from loopbound.adapter import Adapter, Invocation, Refusal, ToolStep
from loopbound_pydantic_ai._limits import AgentBudgetExceeded, are_default, budget_from, lifted
from loopbound_pydantic_ai._model import BoundedModel
from loopbound_pydantic_ai._names import name_sub_agents
from loopbound_pydantic_ai._pauses import decision_in, pause_key

Context = RunContext[Any]
Result = AgentRunResult[Any]


class BoundedRun(AbstractCapability[Any]):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._is_closed, self._takes_calls = adapter, False, True

    def get_ordering(self) -> CapabilityOrdering:
        """Outermost, so that what other capabilities spend counts, and none of them hides a stop."""
        return CapabilityOrdering(position="outermost")

    async def wrap_run(self, ctx: Context, *, handler: WrapRunHandler) -> Result:
        # An agent and one of its runs can each have a budget. They nest, and the inner one takes the calls.
        budgets = [each for each in ctx.capabilities.values() if isinstance(each, BoundedRun)]
        self._depth, self._takes_calls = budgets.index(self), budgets[-1] is self
        self._label = (ctx.agent.name if ctx.agent else None) or "agent"
        self._messages = ctx.messages
        limits = ctx.usage_limits or UsageLimits()
        self._invocation = invocation = await Invocation(
            self._adapter,
            ctx,
            lambda: Budget() if are_default(limits) else budget_from(limits),
            resumes=pause_key(ctx.messages, self._depth),
            hooks=[name_sub_agents],
        ).aopen()
        with ExitStack() as stack:
            stack.enter_context(invocation.active(self._label))
            if are_default(limits) and invocation.enforces:
                stack.enter_context(lifted(limits))
            try:
                result = await handler()
            except BaseException as error:
                await self._close(error=error)
                raise
            await self._close(result.output)
            return result

    # Only an error from one of these two hooks can take the place of the run's own.
    async def after_run(self, ctx: Context, *, result: Result) -> Result:
        await self._close(result.output)
        return result

    async def on_run_error(self, ctx: Context, *, error: BaseException) -> Result:
        await self._close(error=error)
        raise error

    async def _close(self, value: object = None, *, error: BaseException | None = None) -> None:
        if self._is_closed:
            return
        self._is_closed, invocation, run = True, self._invocation, self._invocation.run
        if isinstance(error, UsageLimitExceeded) and not isinstance(error, BudgetExceeded):
            invocation.framework_limit(f"Pydantic AI stopped the run. {error}", error=error)
        # What Pydantic AI makes of a reply that the budget cut short, or of a pause that it cannot return.
        is_from_stop = run.stop and isinstance(error, UnexpectedModelBehavior | UserError)
        paused = pause_key(self._messages, self._depth) if isinstance(value, DeferredToolRequests) else None
        history = [message for message in self._messages if message.parts]  # an error can leave an empty one
        run.partial = repair_messages(history, repair_last_response=not run.request)
        try:
            await invocation.aclose(value, error=None if is_from_stop else error, paused=paused)
        except BudgetExceeded as stop:
            if isinstance(stop, UsageLimitExceeded):
                raise
            raise AgentBudgetExceeded(stop.outcome) from None

    async def wrap_node_run(
        self, ctx: Context, *, node: "AgentNode[Any]", handler: "WrapNodeRunHandler[Any]"
    ) -> "NodeResult[Any]":
        self._messages = ctx.messages  # the first node puts the history in a new list
        if isinstance(node, UserPromptNode) and node.deferred_tool_results:
            await self._invocation.aanswer(decision_in(node.deferred_tool_results))
        return await self._invocation.until_deadline(handler(node), self._label)

    def get_wrapper_model(self, model: Model) -> Model | None:
        return BoundedModel(model) if self._takes_calls else None

    async def wrap_tool_execute(
        self,
        ctx: Context,
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        if not self._takes_calls:
            return await handler(args)
        began, approved = False, ctx.tool_call_approved

        async def run_tool() -> Any:
            nonlocal began
            began = True
            return await handler(args)

        pauses = (ApprovalRequired, CallDeferred)
        result = await ToolStep(call.tool_name, call.args_as_dict(), pauses=pauses, approved=approved).acall(
            run_tool
        )
        if not isinstance(result, Refusal):
            return result
        if result.request and not (began or approved):
            raise ApprovalRequired({"loopbound": result.request.detail})
        return result.text
