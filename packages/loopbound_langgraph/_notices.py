"""Tell when a native limit has fired.

Some raise an error. The others put a notice where the answer should be: its text is noted when the limit
writes it, and looked for in the result.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.messages import AIMessage
from langgraph.errors import GraphRecursionError

from loopbound.adapter import optional, patch_family
from loopbound_langgraph._keys import read_state
from loopbound_langgraph._limits import EXECUTORS, middleware_of
from loopbound_langgraph._place import PLACE, Node

_RAISED_BY = {
    GraphRecursionError: "recursion_limit",
    ModelCallLimitExceededError: "ModelCallLimitMiddleware",
    ToolCallLimitExceededError: "ToolCallLimitMiddleware",
}
LIMIT_ERRORS = tuple(_RAISED_BY)
_LIMITERS = (ModelCallLimitMiddleware, ToolCallLimitMiddleware)


@optional("The notice that an AgentExecutor returns at its limit passes for an answer")
def watch_executors() -> None:
    for name in ("BaseSingleActionAgent", "BaseMultiActionAgent"):
        patch_family(getattr(sys.modules[EXECUTORS], name), {"return_stopped_response": _stopped_response})


def _stopped_response(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    finish = original(*args, **kwargs)
    _note("AgentExecutor's max_iterations or max_execution_time", finish.return_values)
    return finish


def note_node(definition: object, given: object, configurable: Mapping[str, Any], node: Node) -> None:
    """Note the notice of a node that has just ended its agent on a limit."""
    written = partial(read_state, configurable, with_writes=True)
    if definition and isinstance(middleware := middleware_of(definition), _LIMITERS):
        if written("jump_to") == "end":
            _note(type(middleware).__name__, written(["messages"]))
    elif getattr(node.reply, "tool_calls", None):  # `create_react_agent` drops these when it is out of steps
        fields = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
        left = fields.get("remaining_steps")
        if isinstance(left, int) and left < 2 and "messages" in fields:
            _note("recursion_limit", written(["messages"]))


def _note(limit: str, result: object) -> None:
    if (text := _answer_in(result)) and (notices := PLACE.get().notices) is not None:
        notices[text] = limit


def _answer_in(result: object) -> str | None:
    if not isinstance(result, Mapping):
        return None
    text, messages = result.get("output"), result.get("messages")
    if text is None and messages and isinstance(messages, list):
        last = messages[-1]
        text = last.content if isinstance(last, AIMessage) and not last.tool_calls else None
    return text if isinstance(text, str) else None


def limit_in(results: list[object], notices: Mapping[str, str]) -> str | None:
    """The name of the native limit that left an error or a notice where an answer should be."""
    for result in results:
        raised_by = (name for kind, name in _RAISED_BY.items() if isinstance(result, kind))
        if limit := next(raised_by, None) or notices.get(_answer_in(result) or ""):
            return limit
    return None
