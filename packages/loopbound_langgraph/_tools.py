"""Put LangChain's tool calls through the run."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, base
from langgraph.errors import GraphInterrupt, ParentCommand

from loopbound import current_run
from loopbound.adapter import Refusal, ToolStep, patch, raise_if_stopped, require
from loopbound_langgraph._models import stops_bubble_up
from loopbound_langgraph._place import PLACE, Node, among, is_asking

_CALL: ContextVar["_Call | None"] = ContextVar("loopbound_langgraph_tool", default=None)


def watch_tools() -> None:
    require(BaseTool, "_filter_injected_args")
    patch(base, "_format_output", _format_output)
    patch(BaseTool, "run", _run)
    patch(BaseTool, "arun", _arun)


class _Call:
    def __init__(self, tool: BaseTool, given: object, call_id: str | None) -> None:
        place = PLACE.get()
        self.name, self.id, self.node = tool.name, call_id, place.node or Node("")
        self.arguments = tool._filter_injected_args(given) if isinstance(given, dict) else given
        self.output: Any = None
        """What LangChain made of the result. It is there from the start if the call ran before a pause."""
        if place.answer and call_id and (earlier := place.answer.results.get(call_id)):
            self.output = self.node.results[call_id] = earlier  # first, so that a question never misses it
            place.answer.results.pop(call_id, None)
        self.result: object = None
        """What the tool itself returned, which is what loops and errors are told by."""
        self.jump: ParentCommand | None = None

    def step(self) -> ToolStep:
        return ToolStep(self.name, self.arguments, pauses=(GraphInterrupt,))

    @contextmanager
    def body(self) -> Iterator[None]:
        token = _CALL.set(self)
        try:
            yield
        except ParentCommand as jump:  # a handoff, not a failure
            self.jump, self.result = jump, jump.args[0]
        finally:
            _CALL.reset(token)

    def answer(self, result: object) -> Any:
        if isinstance(result, Refusal):
            return self._refuse(result)
        if self.jump:
            raise self.jump
        if self.id and isinstance(self.output, ToolMessage):
            self.node.results[self.id] = self.output
        return self.output

    def _refuse(self, refusal: Refusal) -> ToolMessage | str:
        if refusal.stop and (not self.id or is_asking()):
            with stops_bubble_up():
                raise_if_stopped()
        if not self.id:
            return refusal.text
        return ToolMessage(refusal.text, tool_call_id=self.id, name=self.name, status="error")


def _format_output(original: Callable[..., Any], content: object, *args: Any, **kwargs: Any) -> Any:
    output = original(content, *args, **kwargs)
    if call := _CALL.get():
        result = content.content if isinstance(content, ToolMessage) else content
        call.result = {"error": result or True} if getattr(output, "status", None) == "error" else result
    return output


def _run(original: Callable[..., Any], tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if not current_run():
        return original(tool, tool_input, *args, **kwargs)
    call = _Call(tool, tool_input, kwargs.get("tool_call_id"))

    def body() -> object:
        with call.body():
            call.output = original(tool, tool_input, *args, **kwargs)
        return call.result

    with among(call.node.running, call):
        return call.answer(None if call.output else call.step().call(body))


async def _arun(
    original: Callable[..., Awaitable[Any]], tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    if not current_run():
        return await original(tool, tool_input, *args, **kwargs)
    call = _Call(tool, tool_input, kwargs.get("tool_call_id"))

    async def body() -> object:
        with call.body():
            call.output = await original(tool, tool_input, *args, **kwargs)
        return call.result

    with among(call.node.running, call):
        return call.answer(None if call.output else await call.step().acall(body))
