"""The kit that adapters are written with. See docs/architecture.md."""

from loopbound.edges.invocation import (
    Adapter,
    Invocation,
    capture,
    interruptible,
    labelled,
    raise_if_stopped,
    waiting_for_a_person,
)
from loopbound.edges.model_step import ModelStep
from loopbound.edges.patches import HookMissing, once, patch, replace, require
from loopbound.edges.tool_step import Refusal, ToolStep
from loopbound.runtime.refusal import Halt, is_refusal
from loopbound.runtime.scope import setting

__all__ = [
    "Adapter",
    "Halt",
    "HookMissing",
    "Invocation",
    "ModelStep",
    "Refusal",
    "ToolStep",
    "capture",
    "interruptible",
    "is_refusal",
    "labelled",
    "once",
    "patch",
    "raise_if_stopped",
    "replace",
    "require",
    "setting",
    "waiting_for_a_person",
]
