"""Put LangChain's tool calls through the run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, base
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from loopbound.adapter import Refusal, ToolStep, in_a_run, optional, patch, raise_if_stopped, require, setting
from loopbound_langgraph._models import stops_bubble_up
from loopbound_langgraph._place import PLACE, Node, among, is_asking

_CALL: ContextVar["_Call | None"] = ContextVar("loopbound_langgraph_tool", default=None)


@optional("Tool calls are not counted or governed", needed_by=("tool_calls", "tools"))
def watch_tools() -> None:
    patch(BaseTool, "run", in_a_run(_run))
    patch(BaseTool, "arun", in_a_run(_arun))


@optional("Rules see a tool's result as text, and its injected arguments may hide a loop")
def watch_results() -> None:
    patch(base, "_format_output", _format_output)
    require(BaseTool, "_filter_injected_args")


class _Call:
    def __init__(self, tool: BaseTool, given: object, call_id: str | None) -> None:
        place = PLACE.get()
        self.name, self.id, self.node = tool.name, call_id, place.node or Node("")
        arguments = getattr(tool, "_filter_injected_args", dict)(given) if isinstance(given, dict) else given
        self.step = partial(ToolStep, self.name, arguments, pauses=(GraphInterrupt,))
        self.output: Any = None
        """What LangChain made of the result. It is there from the start if the call ran before a pause."""
        if place.answer and call_id and (earlier := place.answer.results.get(call_id)):
            self.output = self.node.results[call_id] = earlier  # before the pop, so a pause never loses it
            place.answer.results.pop(call_id, None)
        self.returned: list[object] = []
        """What the tool itself returned, by which loops and errors are recognised."""
        self.jump: ParentCommand | None = None

    @contextmanager
    def body(self) -> Iterator[None]:
        try:
            with setting(_CALL, self):
                yield
        except ParentCommand as jump:  # a handoff, not a failure
            self.jump, self.returned = jump, [jump.args[0]]

    def result(self) -> object:
        result = self.returned[-1] if self.returned else self.output
        if isinstance(result, Command) and result.graph == Command.PARENT:
            result = self._said_in(result.update)
        result = result.content if isinstance(result, ToolMessage) else result
        return {"error": result or True} if getattr(self.output, "status", None) == "error" else result

    def _said_in(self, update: object) -> object:
        """A handoff's answer to the model. The rest of it is the whole state, which is new every time."""
        messages = update.get("messages") if isinstance(update, dict) else None
        last = messages[-1] if isinstance(messages, list) and messages else None
        return last if isinstance(last, ToolMessage) and last.tool_call_id == self.id else "handed off"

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


def tool_in(node: Node | None) -> str | None:
    """The name of the tool that is running, if that node called it."""
    return call.name if (call := _CALL.get()) and call.node is node else None


def _format_output(original: Callable[..., Any], content: object, *args: Any, **kwargs: Any) -> Any:
    if call := _CALL.get():
        call.returned.append(content)
    return original(content, *args, **kwargs)


def _run(original: Callable[..., Any], tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    call = _Call(tool, tool_input, kwargs.get("tool_call_id"))

    def body() -> object:
        with call.body():
            call.output = original(tool, tool_input, *args, **kwargs)
        return call.result()

    with among(call.node.running, call):
        return call.answer(None if call.output else call.step().call(body))


async def _arun(original: Any, tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    call = _Call(tool, tool_input, kwargs.get("tool_call_id"))

    async def body() -> object:
        with call.body():
            call.output = await original(tool, tool_input, *args, **kwargs)
        return call.result()

    with among(call.node.running, call):
        return call.answer(None if call.output else await call.step().acall(body))
