"""One program under one run, from its start to the summary."""

import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from loopbound.api.budget import Budget
from loopbound.api.runner import Runner
from loopbound.api.subprocesses import bounds_spending
from loopbound.gateway import Options, gateway_class, gateway_of
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.values.outcome import BudgetExceeded

STOPPED, NO_CALL_SEEN = 3, 4
_POLL = 0.05
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_FLAGS = ("usd", "model_calls", "tokens", "seconds", "tenant_usd")
_FIELD = re.compile(r"(?:Budget|ToolRule)\((\w+)=.*?\)+(?:\}\))?(?=[.,;]?(?:\s|$))")
_ONLY_IN_PYTHON = re.compile(r"; [^;]*Budget\(token_counter=.*?\){4}")
_NO_CALL = (
    "No model call was seen, so nothing was bounded but the time. If the program calls a server of your own, "
    "name it with --host. If it ignores HTTPS_PROXY, export its base URL and name that variable with "
    "--redirect. If it may make no call, pass --allow-no-calls."
)


class Program(NamedTuple):
    """The command, and the flags that say how to run it."""

    command: Sequence[str]
    hosts: tuple[str, ...]
    redirect: tuple[str, ...]
    grace: float
    may_make_no_call: bool


def supervise(program: Program, budget: Budget, *, tenant: str | None, run_id: str | None) -> int:
    """Returns the exit status for the command."""
    try:
        gateway_class()  # before the run's clock starts
    except ImportError as error:
        raise ValueError(str(error)) from None
    gc.set_threshold(2000)  # the other commands are short, and collect rarely
    # The arguments may hold keys or prompts, so only the program's name is recorded.
    lifetime = Runner(budget, tenant=tenant, run_id=run_id, task=os.path.basename(program.command[0]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary has them
        run, status = lifetime.open()._scope.run, None
        try:
            gateway = gateway_of(run, Options(program.hosts, program.redirect, in_flags))
            if not run.stopped():
                status = _see_through(run, program, gateway.environ())
        except BaseException as error:
            lifetime.close(error=error)
            raise
        failure = f"The program's status is {status}." if status else None
        if status is not None and not (gateway.relay.has_seen_a_call or program.may_make_no_call):
            events.warn(run, "hard:no call", _NO_CALL, hard=False)
            if not status and bounds_spending(budget):
                status, failure = NO_CALL_SEEN, "No model call was seen."
        with suppress(BudgetExceeded):
            failed = failure and not (run.stopped() or run.stopping.due)
            lifetime.close(error=ChildProcessError(failure) if failed else None)
    lines = in_flags(lifetime.run.outcome.summary()).splitlines()
    with suppress(OSError):  # the terminal has hung up
        print(*(f"loopbound: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
    if status is None or run.stopped():
        return STOPPED
    return _end_like_the_program(status)


def in_flags(text: str) -> str:
    """Put advice for Python in the terms of the command."""

    def setting(found: re.Match[str]) -> str:
        field = found[1]
        return f"--{field.replace('_', '-')}" if field in _FLAGS else f'"{field}" in a --budget file'

    return _FIELD.sub(setting, _ONLY_IN_PYTHON.sub("", text)).replace("run.environ(hosts=...)", "--host")


def _see_through(run: RunState, program: Program, env: dict[str, str]) -> int:
    from loopbound.cli.job import started  # which needs the `run` extra

    with started(program.command, env) as job:
        while not (job.wait(_POLL) or run.stopped()):
            pass
        if run.stopped():
            job.end(program.grace)
    return STOPPED if job.status is None else job.status


def _end_like_the_program(status: int) -> int:
    """A shell leaves a loop only if its command died of the signal, and not if it exited with 130."""
    if status >= 0:
        return status
    if -status in (getattr(signal, name, None) for name in _ENDING_SIGNALS):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return 128 - status
