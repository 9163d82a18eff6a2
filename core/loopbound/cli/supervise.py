"""One program under one run, from its start to the summary."""

import gc
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress

from loopbound.api.budget import Budget
from loopbound.api.runner import Runner
from loopbound.cli.job import started
from loopbound.gateway import gateway_class, gateway_of
from loopbound.state.run import RunState
from loopbound.values.outcome import BudgetExceeded
from loopbound.values.text import counted

STOPPED = 3
_POLL = 0.05
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_FIELD = re.compile(r"Budget\((usd|model_calls|tokens|seconds)=\.\.\.\)")  # those that are flags here
_NO_CALL = (
    "No model call came through the gateway{}, so nothing was bounded but the time. If the program called a "
    "model, it probably has a base URL of its own, in its code or settings, or runs in a container. It must "
    "use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL."
)


def supervise(
    command: Sequence[str], budget: Budget, *, tenant: str | None, run_id: str | None, grace: float
) -> int:
    """Returns the exit status for the command."""
    try:
        gateway_class()  # before the run's clock starts
    except ImportError as error:
        raise ValueError(str(error)) from None
    gc.set_threshold(2000)  # the other commands are short, and collect rarely
    # The arguments may hold keys or prompts, so only the program's name is recorded.
    lifetime = Runner(budget, tenant=tenant, run_id=run_id, task=os.path.basename(command[0]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary has them
        run, status = lifetime.open()._scope.run, None
        try:
            gateway = gateway_of(run)
            if not run.stopped():
                status = _see_through(run, command, gateway.environ(), grace)
        except BaseException as error:
            lifetime.close(error=error)
            raise
        with suppress(BudgetExceeded):
            failed = status and not (run.stopped() or run.stopping.due)
            lifetime.close(error=ChildProcessError(f"The program's status is {status}.") if failed else None)
    outcome, relay = lifetime.run.outcome, gateway.relay
    lines = _FIELD.sub(lambda field: f"--{field[1].replace('_', '-')}", outcome.summary()).splitlines()
    if status is not None and not relay.model_requests:
        others = relay.other_requests
        lines.append(_NO_CALL.format(f" (only {counted(others, 'other request')})" if others else ""))
    with suppress(OSError):  # the terminal has hung up
        print(*(f"loopbound: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
    if status is None or run.stopped():
        return STOPPED
    return _end_like_the_program(status)


def _see_through(run: RunState, command: Sequence[str], env: dict[str, str], grace: float) -> int:
    with started(command, env) as job:
        while not (job.wait(_POLL) or run.stopped()):
            pass
        if run.stopped():
            until = time.monotonic() + grace
            while job.status is None and time.monotonic() < until:
                job.wait(_POLL)
            job.end()
    return STOPPED if job.status is None else job.status


def _end_like_the_program(status: int) -> int:
    """A shell leaves a loop only if its command died of the signal, and not if it exited with 130."""
    if status >= 0:
        return status
    if -status in (getattr(signal, name, None) for name in _ENDING_SIGNALS):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return 128 - status
