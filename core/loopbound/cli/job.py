"""A program that keeps our streams, terminal and signals, and that can be ended with all that it started.

This does for one program what a shell's job control does.
"""

import os
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from loopbound.cli import process_group
from loopbound.cli.descendants import Descendants, adopting
from loopbound.state.threads import spawn

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP", "SIGWINCH")
_TERM_SECONDS = 1


class Job:
    status: int | None = None
    """As `subprocess` gives it: negative for a signal."""

    def __init__(self, process: "subprocess.Popen[bytes]", descendants: Descendants) -> None:
        self._process, self.pid, self._descendants = process, process.pid, descendants

    def wait(self, seconds: float) -> bool:
        """Whether the program has ended."""
        with suppress(subprocess.TimeoutExpired):
            self.status = self._process.wait(seconds)
        return self.status is not None

    def end(self, grace: float = 0) -> None:
        """Give the program a moment to end by itself. Then end it, and all that it has started."""
        self._descendants.running()  # now, while the program is there to show whose they are
        self._wait_until(lambda: self.status is not None, grace)
        self._descendants.terminate()
        self._wait_until(lambda: not self._descendants.running(), _TERM_SECONDS)
        self._descendants.kill()
        process_group.kill(self.pid)  # where orphans are not adopted, this finds most of them
        self._wait_until(lambda: self.status is not None, _TERM_SECONDS)

    def _wait_until(self, is_over: Callable[[], bool], seconds: float) -> None:
        until = time.monotonic() + seconds
        while not is_over() and time.monotonic() < until:
            self.wait(0.02)


class _PosixJob(Job):
    def __init__(
        self, process: "subprocess.Popen[bytes]", descendants: Descendants, terminal: int | None
    ) -> None:
        super().__init__(process, descendants)
        self._terminal, self._changes = terminal, queue.SimpleQueue[int]()
        # In a pipeline a pager may need the terminal, so there the program gets it only when it asks.
        self._wants_terminal = os.isatty(0) and os.isatty(1)
        self._was_signalled = False
        self._resume()
        spawn(self._watch, "job")

    def pass_on(self, number: int) -> None:
        self._was_signalled = True
        process_group.send(self.pid, number)

    def wait(self, seconds: float) -> bool:
        with suppress(queue.Empty):
            change = self._changes.get(timeout=seconds)
            if os.WIFSTOPPED(change):
                self._on_stop(os.WSTOPSIG(change))
            else:
                self.status = self._process.returncode = os.waitstatus_to_exitcode(change)
        return self.status is not None

    def leave(self) -> None:
        if self._move_terminal(self.pid, os.getpgrp()) and self._ended_on_ctrl_c():
            # Only the program's group was told, and a script around us must end too.
            with _handling(signal.SIGINT, signal.SIG_IGN):
                os.killpg(0, signal.SIGINT)

    def _ended_on_ctrl_c(self) -> bool:
        return self.status == -signal.SIGINT and not self._was_signalled

    def _watch(self) -> None:
        while True:
            pid, change = os.waitpid(-1, os.WUNTRACED)  # this also clears away the orphans that end
            if pid == self.pid:
                self._changes.put(change)
                if not os.WIFSTOPPED(change):
                    return

    def _on_stop(self, number: int) -> None:
        """Stop when the program does, so that the shell gets its terminal back, and go on together."""
        if number in (signal.SIGTTIN, signal.SIGTTOU):
            self._wants_terminal = True
            if self._foreground() not in (os.getpgrp(), self.pid):
                _suspend(0)
                time.sleep(0.1)  # with no shell above us that returns at once
        elif self._move_terminal(self.pid, os.getpgrp()):
            _suspend(0)
        elif number == signal.SIGTSTP:
            _suspend(os.getpid())
        else:  # a debugger has stopped it
            return
        self._resume()

    def _resume(self) -> None:
        if self._wants_terminal:
            self._move_terminal(os.getpgrp(), self.pid)
        process_group.send(self.pid, signal.SIGCONT)

    def _foreground(self) -> int | None:
        with suppress(OSError):  # the terminal has hung up
            return None if self._terminal is None else os.tcgetpgrp(self._terminal)
        return None

    def _move_terminal(self, owner: int, to: int) -> bool:
        """Returns whether `owner` had it."""
        if self._terminal is None or self._foreground() != owner:
            return False
        with suppress(OSError):
            os.tcsetpgrp(self._terminal, to)
        return True


def _suspend(who: int) -> None:
    """Stop this process, or with 0 its whole group, until it is continued."""
    with _handling(signal.SIGTSTP, signal.SIG_DFL):
        os.kill(who, signal.SIGTSTP)


@contextmanager
def _handling(number: int, handler: "signal._HANDLER") -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def started(command: Sequence[str], env: Mapping[str, str]) -> Iterator[Job]:
    """If the block fails, the job is ended."""
    with ExitStack() as stack:
        job = (_start_on_windows if sys.platform == "win32" else _start)(stack, command, env)
        try:
            yield job
        except BaseException:
            job.end()
            raise


def _start_on_windows(stack: ExitStack, command: Sequence[str], env: Mapping[str, str]) -> Job:
    stack.enter_context(_handling(signal.SIGINT, lambda *_: None))  # the console tells the program itself
    descendants = stack.enter_context(adopting())
    return Job(subprocess.Popen(command, env=env), descendants)


def _start(stack: ExitStack, command: Sequence[str], env: Mapping[str, str]) -> Job:
    terminal = None
    with suppress(OSError):
        stack.callback(os.close, terminal := os.open(os.ctermid(), os.O_RDWR))
    early: list[int] = []
    job: _PosixJob | None = None
    for number in (getattr(signal, name) for name in _PASSED_ON):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the program inherits
            stack.enter_context(_handling(number, lambda n, _: job.pass_on(n) if job else early.append(n)))
    stack.enter_context(_handling(signal.SIGCHLD, signal.SIG_DFL))  # if ignored, the status is lost
    descendants = stack.enter_context(adopting())
    process = subprocess.Popen(command, env=env, close_fds=False, process_group=0)
    stack.enter_context(_handling(signal.SIGTTOU, signal.SIG_IGN))  # to take the terminal back
    job = _PosixJob(process, descendants, terminal)
    stack.callback(job.leave)
    for number in early:
        job.pass_on(number)
    return job
