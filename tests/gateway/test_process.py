"""The program keeps its streams, terminal, signals and exit status, and a stop ends all that it started."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from loopbound import open_store
from tests.gateway.kit import RUN, python
from tests.stores.agents import until


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def test_streams_descriptors_and_status_are_the_programs():
    script = "cat; echo oops >&2; echo more >&3; exit 7"
    line = shlex.join([*RUN, "--store", "sqlite:///s.db", "--run-id", "job", "sh", "-c", script])
    result = subprocess.run(f"{line} 3>extra", shell=True, input=b"\xff\0in", capture_output=True)
    assert (result.returncode, result.stdout, Path("extra").read_text()) == (7, b"\xff\0in", "more\n")
    assert result.stderr.startswith(b"oops\nloopbound: Run job: failed")
    assert open_store("sqlite:///s.db").run("job").status == "failed"


@pytest.mark.parametrize("trap, status", [("", -signal.SIGTERM), ("trap 'exit 9' TERM;", 9)])
def test_sigterm_reaches_the_program_and_its_children(trap, status):
    command = [*RUN, "sh", "-c", f"{trap} sleep 60 & echo $!; wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        sleeper = int(process.stdout.readline())
        process.terminate()
        assert process.wait(30) == status
        assert b"loopbound: Run" in process.stderr.read()
    until(lambda: not is_running(sleeper))


def test_after_a_stop_a_program_has_a_moment_to_save_its_work(run):
    status, out, _ = run("--seconds", "0.3", "--grace", "20s", "sh", "-c", "sleep 0.8; echo saved")
    assert (status, out) == (3, "saved\n")


@pytest.mark.parametrize("then", ["wait", "sleep 0.6"])
def test_after_a_stop_the_whole_group_is_ended_even_if_it_ignores_sigterm(run, then):
    began = time.monotonic()
    status, out, _ = run(
        "--seconds", "0.3", "--grace", "0.5", "sh", "-c", f"trap '' TERM; sleep 60 & echo $!; {then}"
    )
    assert status == 3 and time.monotonic() - began < 10
    until(lambda: not is_running(int(out)), 5)


STRAYS = {
    "in a session of its own": "setsid sleep 60 & echo $!; wait",
    "whose parent ends first": "setsid sleep 60 & echo $!; sleep 0.5",
    "that left long ago, with no environment": "(setsid env -i sleep 60 & echo $!); sleep 60",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
@pytest.mark.parametrize("stray", STRAYS)
def test_a_stop_ends_a_descendant_outside_the_group_and_no_other_process(run, stray):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        status, out, _ = run("--seconds", "0.3", "--grace", "0.4", "sh", "-c", STRAYS[stray])
        assert status == 3 and not is_running(int(out))
        assert is_running(bystander.pid)


def test_an_orphan_that_ends_is_gone_for_the_program(run):
    script = "pid=$(sleep 0.1 >/dev/null & echo $!); while kill -0 $pid 2>/dev/null; do sleep 0.05; done"
    assert run("--seconds", 20, "sh", "-c", script).status == 0


class Terminal:
    """An interactive shell on a pseudo-terminal."""

    def __init__(self):
        self.fd, theirs = pty.openpty()
        login = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
        env = os.environ | {"PS1": "prompt> ", "HISTFILE": ""}
        self.shell, self.unread = subprocess.Popen(python(login), stdin=theirs, env=env), ""
        os.close(theirs)
        self.expect("prompt> ")

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, text):
        """Returns what came before it."""
        while text not in self.unread:
            assert select.select([self.fd], [], [], 30)[0], f"No {text!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096).decode()
        before, _, self.unread = self.unread.partition(text)
        return before

    def status(self):
        self.expect("prompt> ")
        self.type("echo status=$?.\n")
        self.expect("\nstatus=")
        return int(self.expect("."))


@pytest.fixture
def terminal():
    Path("talk.py").write_text("""
import os, select

def read():  # input() would sleep through a signal that came just before it began to read
    while not select.select([0], [], [], 0.1)[0]:
        pass
    return os.read(0, 100).decode().strip()

print("Name?", flush=True)
name = read()
print("Hello", name, os.isatty(0), os.isatty(1), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
read()
""")
    terminal = Terminal()
    yield terminal
    with suppress(OSError):
        os.close(terminal.fd)
    terminal.shell.wait(30)


TALK = shlex.join([*RUN, RUN[0], "talk.py"])


def test_the_program_has_the_terminal_through_ctrl_z_and_ctrl_c(terminal):
    terminal.type(f"{TALK}\n")
    terminal.expect("Name?")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\nAda\n")
    terminal.expect("Hello Ada True True True")
    terminal.type("\x03")
    assert terminal.expect("loopbound: Run").count("KeyboardInterrupt") == 1
    assert terminal.status() == 130


def test_ctrl_c_also_ends_the_script_around_it(terminal):
    Path("job.sh").write_text(f"{TALK}\ntouch went-on\n")
    terminal.type("bash job.sh\n")
    terminal.expect("Name?")
    terminal.type("\x03")
    assert terminal.status() == 130
    assert not Path("went-on").exists()


def test_in_a_pipeline_the_program_gets_the_terminal_when_it_reads_and_gives_it_back(terminal):
    Path("job.sh").write_text(f'{TALK} | cat\nread word\necho "then $word"\n')
    terminal.type("bash job.sh\n")
    terminal.expect("Name?")
    terminal.type("Ada\n\nmore\n")
    terminal.expect("Hello Ada True False True")
    terminal.expect("then more")
    assert terminal.status() == 0
