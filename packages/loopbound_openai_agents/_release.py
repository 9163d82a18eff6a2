"""Which release of the SDK is installed, and the private names that only newer ones have."""

import re

import agents

from loopbound.adapter import require, require_fields

RELEASE = tuple(map(int, re.findall(r"\d+", agents.__version__)))


def require_newer_names() -> None:
    """The adapter does without these on an older release, so only this tells that one has been renamed."""
    if RELEASE >= (0, 30):
        from agents.run_internal.tool_execution import _FunctionToolBatchExecutor

        require_fields(_FunctionToolBatchExecutor, "schema_bypassed_tool_runs", "_output_item")
        require(agents.RunState, "_find_nested_approval_state")
        require(agents.tool, "run_sync_tool")
