"""What LangGraph puts in a config under private keys. A key that is renamed reads as absent."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from loopbound.adapter import HookMissing, optional

CHECKPOINTER, _TASK, _READ = "__pregel_checkpointer", "__pregel_task_id", "__pregel_read"


@optional(
    "A stop may keep no state, a resume may start a new run, and a limit's notice may pass for an answer"
)
def check_keys() -> None:
    from langgraph._internal import _constants

    known = {value for value in vars(_constants).values() if isinstance(value, str)}
    if missing := {CHECKPOINTER, _TASK, _READ} - known:
        raise HookMissing(f"LangGraph's config has no {', '.join(sorted(missing))}")


def is_in_a_node(configurable: Mapping[str, Any]) -> bool:
    return _TASK in configurable


def saver_of(graph: Any, configurable: Mapping[str, Any]) -> BaseCheckpointSaver[Any] | None:
    """LangGraph's server gives the checkpointer in the config, and not to the graph."""
    saver = configurable.get(CHECKPOINTER, graph.checkpointer)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def read_state(configurable: Mapping[str, Any], keys: Any, *, with_writes: bool = False) -> Any:
    """The graph's state as it is now, through a node's config. `with_writes` adds that node's update."""
    read = configurable.get(_READ)
    return read(keys, with_writes) if read else None
