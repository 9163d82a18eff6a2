"""Find the nearest lines of the program's own code, also from a task or a thread that has none."""

import asyncio
import os
import sysconfig
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from loopbound.state.collector import top_frame

Frames = tuple[tuple[str, str, int], ...]
"""Each one's function, file and line, innermost first. A code object would be slow to hash."""

_MOST_FRAMES = 2
_FURTHEST = 300
_LOOP_STEP = asyncio.Handle._run.__code__
"""Below this frame is whoever started the event loop, which says nothing about the task."""
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = ("site-packages", "dist-packages")
_is_own: dict[str, bool] = {}
_own_packages: set[str] = set()
"""Installed packages that use loopbound, and so are the program and not its libraries."""


def on_stack(frame: FrameType | None, until: CodeType | None = _LOOP_STEP) -> Frames:
    found: Frames = ()
    for _ in range(_FURTHEST):
        if frame is None or (code := frame.f_code) is until:
            break
        if (is_own := _is_own.get(code.co_filename)) or (is_own is None and _classify(frame)):
            found += ((code.co_name, code.co_filename, frame.f_lineno),)
            if len(found) == _MOST_FRAMES:
                break
        frame = frame.f_back
    return found


def of_thread(ident: int) -> Frames:
    return on_stack(top_frame(ident))


def of_task(task: "asyncio.Task[Any]") -> Frames:
    """Where a task that is not running waits."""
    frames: list[FrameType] = []
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        frames.append(frame)
        step = step.cr_await
    own = [each for each in reversed(frames) if _is_own.get(each.f_code.co_filename) or _classify(each)]
    return tuple((each.f_code.co_name, each.f_code.co_filename, each.f_lineno) for each in own[:_MOST_FRAMES])


def shown(frames: Frames) -> tuple[str, ...]:
    return tuple(f"{function} ({_short(filename)}:{line})" for function, filename, line in frames)


def _short(filename: str) -> str:
    return "/".join(PurePath(filename).parts[-2:]).lstrip("/")


def _classify(frame: FrameType) -> bool:
    filename, names = frame.f_code.co_filename, frame.f_globals
    package = str(names.get("__package__") or names.get("__name__")).partition(".")[0]
    if package.startswith("loopbound") or filename.startswith("<frozen"):
        is_own = False
    elif any(folder in filename for folder in _INSTALLED):
        uses_it = "loopbound" in names or getattr(names.get("Budget"), "__module__", "").startswith(
            "loopbound"
        )
        if uses_it and package not in _own_packages:
            _own_packages.add(package)
            _is_own.clear()
        is_own = package in _own_packages
    else:
        is_own = not filename.startswith(_STDLIB) and (filename != "<string>" or package == "__main__")
    _is_own[filename] = is_own
    return is_own
