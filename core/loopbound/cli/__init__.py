"""The `loopbound` command."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import Annotated

import typer
from pydantic import ValidationError

from loopbound.cli import controls, drill, history, limits, report, tenants
from loopbound.cli.output import plain
from loopbound.stores.ledger import StoreError

MISTAKE, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

app = typer.Typer(add_completion=False, rich_markup_mode=None)
for command in (
    *(history.runs, history.show, controls.stop, controls.approvals, controls.approve, controls.deny),
    *(controls.prune, limits.suggest, limits.check, report.report),
):
    app.command()(command)
app.command(context_settings={"allow_interspersed_args": False})(drill.drill)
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
    """Run a command and return its exit status: 1 for a failed check or drill, 2 for a mistake."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _invoke(list(sys.argv[1:] if arguments is None else arguments))
        print(end="", flush=True)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        return _fail("The output was closed before all of it was written.", BROKEN_PIPE)
    except typer.TyperException as error:
        return _fail(error.format_message())
    except ValidationError as error:
        first = error.errors()[0]
        return _fail(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    except OSError as error:
        return _fail(f"{error.filename or 'The output'}: {error.strerror or error}.")
    except (StoreError, LookupError, ValueError) as error:
        return _fail(str(error))
    return status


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


def _fail(message: str, status: int = MISTAKE) -> int:
    try:
        print(end="", flush=True)
    except OSError:  # or Python would try again as it exits, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with suppress(OSError):
        print(f"loopbound: {plain(message)}", file=sys.stderr)
    return status
