"""What a run needs of CrewAI, with or without its adapter."""

import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from loopbound.patching.optional import optional
from loopbound.patching.registry import patch
from loopbound.state.refusal import Halt
from loopbound.state.scope import current

MODULE = "crewai.task"
_WORKERS = (MODULE, "crewai.crew", "crewai.flow.")  # its other threads outlive a kickoff


@optional("A crew may wait for ever for an async task that ignores a stop")
def patches() -> None:
    if not hasattr(sys.modules[MODULE], "contextvars"):
        patch(threading.Thread, "__init__", _new_thread)
    patch(sys.modules[MODULE].Task, "_execute_task_async", _wake_the_crew)


def _new_thread(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """CrewAI 1.10 starts async tasks and streams on bare threads, which lack the adapter's context."""
    if current() and str(getattr(kwargs.get("target"), "__module__", "")).startswith(_WORKERS):
        kwargs["target"] = partial(copy_context().run, kwargs["target"])
    original(*args, **kwargs)


def _wake_the_crew(original: Callable[..., Any], *args: Any) -> None:
    """A crew waits for ever for an async task that a `BaseException` ended, even with no adapter."""
    try:
        original(*args)
    except Halt as halt:
        args[-1].set_exception(halt)
