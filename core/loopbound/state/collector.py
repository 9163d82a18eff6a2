"""Tell whether the running code is a finalizer that the garbage collector has called.

Python 3.11 can collect in the middle of `ContextVar.set`, and crashes if a finalizer then sets a variable
too. HTTP clients' finalizers start tasks and empty queues, so the patches on those set none at such a time.
"""

import gc
from threading import get_ident

_thread: int | None = None


def watch() -> None:
    if _note not in gc.callbacks:
        gc.callbacks.append(_note)


def is_collecting() -> bool:
    return _thread is not None and _thread == get_ident()


def _note(phase: str, _: object) -> None:
    global _thread
    _thread = get_ident() if phase == "start" else None
