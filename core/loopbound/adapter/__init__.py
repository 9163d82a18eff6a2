"""The kit that adapters are written with. See docs/architecture.md."""

from loopbound.adapter.context import (
    capture,
    in_a_run,
    inside,
    labelled,
    own_remaining,
    raise_if_stopped,
    setting,
    waiting_for_a_person,
)
from loopbound.adapter.invocation import Adapter, AdapterOptions, Invocation, decision_from
from loopbound.adapter.threads import interruptible, leavable, leave_pool_work
from loopbound.api.model_step import ModelStep, plain_reply
from loopbound.api.steps import aeach_step, each_step, while_running
from loopbound.api.tool_step import Refusal, ToolStep
from loopbound.patching.families import patch_family
from loopbound.patching.names import require_fields, require_parameters
from loopbound.patching.optional import find, optional, when_imported
from loopbound.patching.registry import HookMissing, once, patch, replace, require
from loopbound.state.refusal import Halt, is_refusal

__all__ = [
    "Adapter",
    "AdapterOptions",
    "Halt",
    "HookMissing",
    "Invocation",
    "ModelStep",
    "Refusal",
    "ToolStep",
    "aeach_step",
    "capture",
    "decision_from",
    "each_step",
    "find",
    "in_a_run",
    "inside",
    "interruptible",
    "is_refusal",
    "labelled",
    "leavable",
    "leave_pool_work",
    "once",
    "optional",
    "own_remaining",
    "patch",
    "patch_family",
    "plain_reply",
    "raise_if_stopped",
    "replace",
    "require",
    "require_fields",
    "require_parameters",
    "setting",
    "waiting_for_a_person",
    "when_imported",
    "while_running",
]
