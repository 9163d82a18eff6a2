"""All the processes that a program has started, also those in groups and sessions of their own."""

import ctypes
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Descendants:
    """Those of this process's descendants that are not under a child which it had before."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children())
        self._seen: set[psutil.Process] = set()

    def running(self) -> set[psutil.Process]:
        """One that was seen once is remembered, since it may lose its parent."""
        found = self._seen | set(psutil.Process().children(recursive=True))
        for child in self._earlier:
            with suppress(psutil.Error):
                found -= {child, *child.children(recursive=True)}
        self._seen = set(filter(_is_running, found))
        return self._seen

    def terminate(self) -> None:
        for process in self.running():
            with suppress(psutil.Error):
                process.terminate()
                if sys.platform != "win32":
                    process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """Until none is left, since one may start another meanwhile."""
        killed: set[psutil.Process] = set()
        while left := self.running() - killed:
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            killed |= left


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def adopting() -> Iterator[Descendants]:
    """On Linux, a descendant whose parent ends becomes this process's child, and so can still be found."""
    _adopt_orphans(True)
    try:
        yield Descendants()
    finally:
        _adopt_orphans(False)


def _adopt_orphans(wanted: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(wanted), 0, 0, 0)
