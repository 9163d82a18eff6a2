"""A checkpointed thread: the question that pauses it, the answer, and its repair after a stop."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels import LastValue
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot

from loopbound import ApprovalRequest, Decision
from loopbound_langgraph._place import Answer

_KIND = "loopbound"
_STOPPED = '{"error": "tool call stopped", "detail": "The run was stopped before this call finished."}'


def pause_key(name: str, depth: int, configurable: Mapping[str, Any]) -> str:
    """What a paused run is found by. Inside a graph, the namespace names one execution of one node."""
    parts = (name, depth, str(configurable.get("thread_id")), configurable.get("checkpoint_ns") or "")
    return "langgraph:" + hashlib.sha256(ascii(parts).encode()).hexdigest()


def question(request: ApprovalRequest, results: dict[str, ToolMessage]) -> Interrupt[Any]:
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


def repair(
    graph: Pregel[Any, Any, Any, Any], snapshot: StateSnapshot, results: dict[str, ToolMessage]
) -> tuple[dict[str, Any], str | None] | None:
    """Arguments for `update_state` that answer the open tool calls, which a provider would reject."""
    update = {}
    for key, value in snapshot.values.items() if isinstance(snapshot.values, dict) else ():
        if isinstance(value, list) and (answers := _missing_answers(value, results)):
            update[key] = value + answers if isinstance(graph.channels[key], LastValue) else answers
    if not update:
        return None
    tools = [name for name, node in graph.nodes.items() if isinstance(node.bound, ToolNode)]
    due = [name for name in snapshot.next if name in tools]
    return update, next(iter(due or tools or snapshot.next), None)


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
