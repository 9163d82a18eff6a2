"""A checkpointed thread: the question that pauses it, the answer, and its repair after a stop."""

import asyncio
import hashlib
import threading
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot

from loopbound import ApprovalRequest, Decision, Run
from loopbound.adapter import Halt, own_remaining
from loopbound_langgraph._place import Answer

Graph = Pregel[Any, Any, Any, Any]
_KIND = "loopbound"
_ROUTING_SECONDS = 0.25
_STOPPED = '{"error": "tool call stopped", "detail": "The run was stopped before this call finished."}'


def pause_key(name: object, depth: int, thread_id: str, namespace: str, checkpoint: Checkpoint | None) -> str:
    """What a paused run is found by.

    The version of the graph's input tells one turn from the next, and survives `update_state`. LangGraph's
    checkpointers end it with a random number, so it also tells two databases' threads of one id apart.
    """
    version = checkpoint["channel_versions"].get(START) if checkpoint else None
    parts = (name, depth, thread_id, namespace, str(version))
    return "langgraph:" + hashlib.sha256(ascii(parts).encode()).hexdigest()


def question(request: ApprovalRequest, results: dict[str, ToolMessage]) -> "Interrupt[Any]":
    value = {"type": _KIND, **request.model_dump(mode="json")}
    if results:
        value["finished"] = list(results.values())
    return Interrupt(value, id=request.id)


def read_answer(given: object, snapshot: StateSnapshot) -> tuple[object, Answer]:
    """Take the decision out of a graph's input, so that no `interrupt()` of the graph's own receives it."""
    ours = [it for it in snapshot.interrupts if isinstance(it.value, dict) and it.value.get("type") == _KIND]
    results = {each.tool_call_id: each for it in ours for each in it.value.get("finished", ())}
    if not (ours and isinstance(given, Command) and given.resume is not None):
        return given, Answer(None, results)
    ids, resume = {it.id for it in ours}, given.resume
    pending = {it.id for it in snapshot.interrupts}
    if not (isinstance(resume, dict) and resume.keys() & pending):
        if pending - ids:
            raise ValueError("Several interrupts are pending. Resume with {interrupt.id: answer, ...}.")
        resume = dict.fromkeys(ids, resume)
    decision = next((_as_decision(resume[each]) for each in ids if each in resume), None)
    return replace(given, resume=resume | dict.fromkeys(ids, True)), Answer(decision, results)


def _as_decision(answer: object) -> Decision | bool:
    if isinstance(answer, dict):
        return Decision.model_validate(answer)
    if not isinstance(answer, Decision | bool):
        raise TypeError(
            f"Resume a budget's pause with True, False or a Decision, not {type(answer).__name__}."
        )
    return answer


class Repair(NamedTuple):
    """What to call `update_state` on, and with."""

    graph: Graph
    update: dict[str, Any]
    node: str | None


def repair(run: Run, graph: Graph, snapshot: StateSnapshot, results: dict[str, ToolMessage]) -> Repair | None:
    """Answer the open tool calls, which a provider would reject, in the name of the node that runs tools."""
    update = {}
    for key, value in snapshot.values.items() if isinstance(snapshot.values, dict) else ():
        if isinstance(value, list) and (answers := _missing_answers(value, results)):
            update[key] = value + answers if isinstance(graph.channels[key], LastValue) else answers
    if not update:
        return None
    tools = [name for name, node in graph.nodes.items() if isinstance(node.bound, ToolNode)]
    due = [name for name in snapshot.next if name in tools]
    name = next(iter(due or tools or snapshot.next), None)
    if name:
        node, left = graph.nodes[name], own_remaining(run).seconds
        seconds = None if left is None else max(left, _ROUTING_SECONDS)
        writes, *edges = node.writers
        node = node.copy({"writers": [writes, *(_Edge(each, seconds) for each in edges)]})
        graph = graph.copy({"nodes": {**graph.nodes, name: node}})
    return Repair(graph, update, name)


class _Edge(Runnable[Any, Any]):
    """`update_state` runs a node's edges. One that needs a model, fails or hangs then leads nowhere."""

    def __init__(self, edge: Runnable[Any, Any], seconds: float | None) -> None:
        self.edge, self.seconds = edge, seconds

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def follow() -> None:
            with suppress(Exception, Halt):
                self.edge.invoke(input, config)

        thread = threading.Thread(target=copy_context().run, args=(follow,), daemon=True)
        thread.start()
        thread.join(self.seconds)
        return input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with suppress(Exception, Halt):
            await asyncio.wait_for(self.edge.ainvoke(input, config), self.seconds)
        return input


def _missing_answers(messages: list[object], results: dict[str, ToolMessage]) -> list[ToolMessage]:
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [
                results.get(id_) or ToolMessage(_STOPPED, tool_call_id=id_, name=call["name"], status="error")
                for call in message.tool_calls
                if (id_ := call["id"]) and id_ not in answered
            ]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []
