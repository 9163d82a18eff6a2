"""The patches that a run can do without. Each says what is lost on a release that lacks its hook."""

from importlib import import_module
from typing import Any

from loopbound.adapter import optional

_TOOL_BOUNDS = ("tool_calls", "tools")


def _part(module: str, lost: str, install: str = "install", **options: Any) -> Any:
    """The module is imported late, since its imports from the SDK may be what is missing."""
    return optional(lost, **options)(
        lambda: getattr(import_module(f"loopbound_openai_agents.{module}"), install)()
    )


STREAMS = _part("_streams", "A stream's run opens on the event loop, and keeps the default max_turns")
RESUMES = _part("_pauses", "Only state.approve and state.reject can answer a paused tool call")
ANSWERS = _part("_pauses", "Only decision= can answer the budget's question in a state", "require_answers")
HOOKS = [
    _part("_tools", "Function tools are not counted or checked for loops", needed_by=_TOOL_BOUNDS),
    _part("_local_tools", "Shell, patch, custom and computer tools are not counted", needed_by=_TOOL_BOUNDS),
    _part("_tools", "A tool call that a guardrail rejects is counted", "require_rejections"),
    _part("_tools", "Some failures of tools look like results", "install_errors"),
    _part("_tools", "A hung sync tool keeps the event loop from closing", "install_threads"),
    _part("_models", "Usage is not split by agent, and a model off the wire is not counted", hard=False),
    _part("_max_turns", "The SDK's default of max_turns stays in force"),
    _part(
        "_release", "A tool's timeout, hung thread or nested approval may be missed", "require_newer_names"
    ),
    STREAMS,
    _part("_streams", "A stream may raise its stop before its last events", "require_details"),
]
