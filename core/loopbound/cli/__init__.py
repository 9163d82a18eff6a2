"""The `loopbound` command."""

import gc
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from loopbound.cli import controls, drill, history, limits, report, run, spend, tenants, watch
from loopbound.stores.ledger import StoreError
from loopbound.values.text import plain

MISTAKE, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
_SECRET = re.compile(r"(?<=://).*(?:@|password=).*", re.DOTALL)
# The base class of typer's usage errors, which is click's in older releases and its own in newer ones.
_UsageError: Any = [kind for kind in typer.BadParameter.__mro__ if hasattr(kind, "format_message")][-1]

app = typer.Typer(add_completion=False, rich_markup_mode=None)
for command in (
    *(
        history.runs,
        watch.watch,
        history.show,
        controls.stop,
        controls.approvals,
        controls.approve,
        controls.deny,
    ),
    *(controls.prune, limits.suggest, limits.check, report.report, spend.spend),
):
    app.command()(command)
for starter in (run.run, drill.drill):
    app.command(context_settings={"allow_interspersed_args": False})(starter)
app.add_typer(tenants.app, name="tenants")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """See what ran away, stop it, and set limits from data."""
    if version:
        from importlib import metadata

        print(f"loopbound {metadata.version('loopbound')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 1 for a failed check or drill, 2 for a mistake, 3 for a stop."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        status = _invoke(words)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        return _fail("The output was closed before all of it was written.", BROKEN_PIPE)
    except (_UsageError, OSError, StoreError, LookupError, ValueError) as error:
        return _fail(_without_passwords(_cause(error), words), MISTAKE)
    return status


def _cause(error: Exception) -> str:
    if isinstance(error, _UsageError):
        return str(error.format_message())
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    if isinstance(error, OSError):
        return f"{'The output' if error.filename is None else error.filename}: {error.strerror or error}."
    return str(error)


def _without_passwords(message: str, words: list[str]) -> str:
    """A store's URL in the wrong place would be quoted back, into a job's log."""
    for found in filter(None, map(_SECRET.search, words)):
        message = message.replace(found[0], "***").replace(repr(found[0])[1:-1], "***")
    return message


def _invoke(arguments: list[str]) -> int:
    # Not app(): it would end a broken pipe in silence, with the status of a failed check.
    command, thresholds = typer.main.get_command(app), gc.get_threshold()
    gc.set_threshold(200_000)  # runs are read by the hundred thousand, and hold no cycles
    try:
        with command.make_context("loopbound", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    finally:
        gc.set_threshold(*thresholds)
    return 0


def _fail(message: str, status: int) -> int:
    try:
        print(end="", flush=True)
    except OSError:  # or Python would try again as it exits, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with suppress(OSError):
        print(f"loopbound: {plain(message)}", file=sys.stderr)
    return status
