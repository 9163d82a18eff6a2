"""Interrupt sync code on the thread where it runs, once its run is aborted.

Python raises the interrupt between two bytecodes, so a thread that waits must be woken as well. A signal
wakes the main thread from whatever Ctrl-C would. Another thread is woken from a socket or an event loop.
"""

import asyncio
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import FrameType
from typing import TypeVar

from loopbound.state import events
from loopbound.state.collector import top_frame
from loopbound.state.effects import adrive, drive
from loopbound.state.refusal import Halt, Refused, refused
from loopbound.state.run import RunState
from loopbound.state.scope import call_within
from loopbound.state.threads import spawn

T = TypeVar("T")
_SOON = 0.02
_AGAIN = 0.5
"""Between two interrupts: time to roll back, before a `finally` that waits for the hung work is ended too."""
_PATIENCE = 1.0
"""How long an interrupt is put off while loopbound's own code runs, since that may be settling a call."""
_READS = frozenset({"recv", "recv_into", "_sslobj"})
_WRAPPERS = ("loopbound.api", "loopbound.adapter")
_innermost: dict[int, "Interruptible"] = {}
"""By the id of the thread."""


class Interruptible:
    """One call of sync code. With `grace`, calls inside it get that long to end the work in their own way.

    `on_left` is called, on another thread, if the thread of this call is left behind.
    """

    def __init__(self, run: RunState, what: str, grace: float, on_left: Callable[[Refused], object]) -> None:
        self.run, self.what, self.on_left, self._grace = run, what, on_left, grace
        self._thread = threading.get_ident()
        self._outer = _innermost.get(self._thread)
        self._lock, self._is_open, self._is_due = threading.Lock(), True, False
        self._put_off_since: float | None = None
        self._interrupt: type[Halt] | tuple[()] = ()
        self._is_main = self._thread == threading.main_thread().ident
        gevent = sys.modules.get("gevent") if _is_green() else None
        self._greenlet = gevent and (gevent.getcurrent(), gevent.get_hub().loop)
        if self._is_main and not _is_green():
            _listen()

    def call(self, fn: Callable[[], T]) -> T:
        """Raises `Refused` if `fn` was interrupted."""
        self._frame_id = id(sys._getframe())
        try:
            try:
                _innermost[self._thread] = self
                self.run.on_abort(self._begin)
                return fn()
            finally:
                self._close()
        except self._interrupt as interrupt:
            self._close()  # the interrupt may have come during the first
            text = f"{self.what} was still running when the run ended, and was interrupted."
            events.warn(self.run, f"abandoned:{self.what}", text)
            raise refused(self.run).with_traceback(interrupt.__traceback__) from None

    def _close(self) -> None:
        with self._lock:
            self._is_open = False
        self.run.on_abort(self._begin, wanted=False)
        if self._outer:
            _innermost[self._thread] = self._outer
        else:
            _innermost.pop(self._thread, None)

    def _begin(self) -> None:
        if not self._is_due:
            self._is_due = True
            spawn(self._insist, "interrupt")

    def _insist(self) -> None:
        # Python takes only a class, which it calls with no argument.
        make = lambda halt: Halt.__init__(halt, refused(self.run).stopped)  # noqa: E731
        self._interrupt = kind = type("Interrupt", (Halt,), {"__init__": make})
        time.sleep(self._grace)
        while self._is_open:
            with self._lock:
                was_sent = self._is_open and self._send(kind)
            time.sleep(_AGAIN if was_sent else _SOON)

    def _send(self, kind: type[Halt]) -> bool:
        import ctypes

        if next((each for each in calls_on(self._thread) if each._is_due), None) is not self:
            self._put_off_since = None
            return False
        greenlet, hub = self._greenlet or (None, None)
        top = greenlet.gr_frame if greenlet is not None else top_frame(self._thread)
        if not (frames := _frames_above(top, self._frame_id)) or self._is_put_off(frames):
            return False
        if greenlet is not None and hub is not None:
            hub.run_callback_threadsafe(lambda: self._is_open and greenlet.throw(kind))
            return True
        wake = _waker(frames[0], is_main=self._is_main)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(kind))
        with suppress(OSError, RuntimeError):  # the socket or the loop is closed
            wake()
        return True

    def _is_put_off(self, frames: list[FrameType]) -> bool:
        """Each stretch of our code gets the full time: a step that ends late has yet to settle its call."""
        now = time.monotonic()
        self._put_off_since = (self._put_off_since or now) if _is_our_code(frames) else None
        return self._put_off_since is not None and now - self._put_off_since < _PATIENCE


def calls_on(thread: int) -> Iterator[Interruptible]:
    """Those that are open on that thread, innermost first."""
    call = _innermost.get(thread)
    while call:
        yield call
        call = call._outer


def _is_green() -> bool:
    """gevent and eventlet replace threads, and then a thread's id is none that the system knows."""
    return threading.get_ident.__module__ != "_thread"


def _frames_above(top: FrameType | None, frame_id: int) -> list[FrameType]:
    """From the running frame down to that one. Empty if a greenlet has switched to other work."""
    frames = []
    while top:
        frames.append(top)
        if id(top) == frame_id:
            return frames
        top = top.f_back
    return []


def _is_our_code(frames: list[FrameType]) -> bool:
    if any(each.f_code in (drive.__code__, adrive.__code__) for each in frames):
        return True
    module = str(frames[0].f_globals.get("__name__"))
    # A wrapper is on top while the C function that it wraps, such as `time.sleep`, is running.
    is_a_wrapper = module.startswith(_WRAPPERS) or frames[0].f_code is call_within.__code__
    return module.startswith("loopbound.") and not is_a_wrapper


def _woken(signum: int, frame: FrameType | None) -> None:
    """Python calls this on the main thread, which gives a pending interrupt its chance."""


@cache
def _listen() -> None:
    """SIGURG is ignored by default, so one that comes late does nothing. SIGINT would shut a server down."""
    with suppress(AttributeError, ValueError):  # Windows; an embedded interpreter
        if signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
            signal.signal(signal.SIGURG, _woken)


def _waker(top: FrameType, *, is_main: bool) -> Callable[[], object]:
    """What ends the wait of the thread that is in the frame `top`."""
    if is_main and hasattr(signal, "SIGURG") and signal.getsignal(signal.SIGURG) is _woken:
        return partial(signal.pthread_kill, threading.main_thread().ident or 0, signal.SIGURG)
    if top.f_back and isinstance(loop := top.f_back.f_locals.get("self"), asyncio.BaseEventLoop):
        return partial(loop.call_soon_threadsafe, tuple)
    if not _READS.isdisjoint(top.f_code.co_names):
        for each in (*top.f_locals.values(), getattr(top.f_locals.get("self"), "_sock", None)):
            if isinstance(each, socket.socket):
                return partial(socket.socket.shutdown, each, socket.SHUT_RDWR)  # not TLS's own method
    return tuple
