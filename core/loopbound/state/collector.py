"""Keep clear of two faults of Python 3.11, whose garbage collector can run in the middle of a C function.

It crashes if it collects inside `ContextVar.set`, and a finalizer then sets a variable too. HTTP clients'
finalizers start tasks and empty queues, so the patches on those set none while `is_collecting`.

It deadlocks if it runs Python code inside `sys._current_frames`, which sampling profilers call too.
"""

import gc
import sys
import threading
from operator import call
from types import FrameType

_latest = Exception("stop", None)
"""Its `args` are the collector's latest phase, and the details that came with that."""
_on_this_thread = threading.local()
_CALLBACKS = (_on_this_thread.__setattr__, _latest.__init__)  # type: ignore[misc]
"""Built-in methods that take a phase and its details, so that a collection runs no Python code of ours."""


def watch() -> None:
    gc.callbacks.extend(each for each in _CALLBACKS if each not in gc.callbacks)


def is_collecting() -> bool:
    """Whether the running code is a finalizer that the collector has called."""
    phase, details = _latest.args
    return bool(phase == "start" and getattr(_on_this_thread, "start", None) is details)


def top_frame(thread: int) -> FrameType | None:
    """The frame that another thread is running."""
    if not gc.isenabled():
        return sys._current_frames().get(thread)
    # `map` makes the three calls with no bytecode between, so no other thread finds the collector off.
    _, frames, _ = map(call, (gc.disable, sys._current_frames, gc.enable))
    return frames.get(thread) if frames else None
