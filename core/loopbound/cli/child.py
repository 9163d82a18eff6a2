"""A program in a process group of its own, which does not outlive the block that started it."""

import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from loopbound.cli import process_group

_KEPT = 4000


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            command,
            env=env,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._tail = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def status(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def wait(self, seconds: float) -> bool:
        """Whether it has ended, along with every process that it started and that shares its output."""
        self._reader.join(seconds)
        if not self._reader.is_alive():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        return self.status is not None

    def end(self) -> None:
        process_group.kill(self._process.pid)
        self._process.wait()
        self._reader.join(1)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := pipe.read(65_536):
                self._tail = (self._tail + chunk)[-_KEPT:]


@contextmanager
def running(command: Sequence[str], env: Mapping[str, str]) -> Iterator[Child]:
    with ExitStack() as stack:
        # In its own group the child gets no signal that is meant for us, so each must unwind this block.
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        child = Child(command, env)
        stack.callback(child.end)
        yield child
