"""`drill`: run any program against providers that never let it finish."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from loopbound.api.units import parse_dollars, parse_seconds
from loopbound.cli import options
from loopbound.cli.output import Rows, Styled, emit, say, table
from loopbound.reports.statistics import shown
from loopbound.values.amounts import dollars
from loopbound.values.text import counted

if TYPE_CHECKING:
    from loopbound.cli.trial import Result

CUTOFF_CALLS = 200
_VERDICTS = {True: Styled("ok", "green"), False: Styled("FAIL", "bold red"), None: Styled("open", "yellow")}


def drill(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program to try, after --.")],
    max_calls: Annotated[int | None, typer.Option(min=0, metavar="N", help="Fail on more calls.")] = None,
    max_usd: Annotated[str | None, typer.Option(metavar="DOLLARS", help="Fail on a larger bill.")] = None,
    max_seconds: Annotated[
        str | None, typer.Option(metavar="TIME", help="Fail if it goes on longer after its first call.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="PROVIDER", help="Repeat for several.")] = None,
    cutoff_calls: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help=f"End it after N calls. [default: {CUTOFF_CALLS} or --max-calls]"
        ),
    ] = None,
    cutoff_seconds: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="End it after this long. [default: --max-seconds or 60s]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Does the limit hold? Run a program against runaway providers.

    The providers are scripted, on loopback, and found through the SDKs' base URL variables. The program's
    tools run for real. Exits with 1 if it runs away or passes a maximum.
    """
    from loopbound.cli.trial import SCRIPTS, Gate, trial

    if unknown := [name for name in only or () if name not in SCRIPTS]:
        raise ValueError(f"--only {unknown[0]!r}: the providers are {', '.join(SCRIPTS)}.")
    gate = Gate(
        max_calls=max_calls,
        max_usd=options.optional("--max-usd", max_usd, parse_dollars),
        max_seconds=options.optional("--max-seconds", max_seconds, parse_seconds),
        cutoff_calls=cutoff_calls or max(CUTOFF_CALLS, max_calls or 0),
        cutoff_seconds=options.optional("--cutoff-seconds", cutoff_seconds, parse_seconds),
    )
    names, results = list(dict.fromkeys(only or SCRIPTS)), []
    for number, name in enumerate(names, 1):
        progress = _Progress(f"[{number}/{len(names)}] {name}")
        results.append(result := trial(command, name, gate, progress.update))
        progress.finish(result)
        if not result.calls:  # it may be calling a real provider, so do not start it again
            break
    failed = [result for result in results if result.passed is False]
    if as_json:
        emit({"passed": not failed, "results": results})
    else:
        _summarise(results)
    raise typer.Exit(1 if failed else 0)


class _Progress:
    def __init__(self, title: str) -> None:
        self._title, self._shown = title, ""
        self._live = sys.stderr.isatty()
        print(f"{title}: ", end="", file=sys.stderr, flush=True)

    def update(self, calls: int, seconds: float) -> None:
        text = f"{counted(calls, 'call')}, {seconds:.0f} s"
        if self._live and text != self._shown:
            print(f"\r{self._title}: {text:<{len(self._shown)}}", end="", file=sys.stderr, flush=True)
            self._shown = text

    def finish(self, result: "Result") -> None:
        start = f"\r{self._title}: " * self._live
        print(f"{start}{counted(result.calls, 'call')}, {_ending(result)}", file=sys.stderr, flush=True)


def _ending(result: "Result") -> str:
    return (
        f"cut off on {result.cut_off}" if result.cut_off else f"ended by itself (exit {result.exit_status})"
    )


def _summarise(results: "list[Result]") -> None:
    rows: Rows = (
        [
            *(each.provider, f"{each.calls:,}", f"{each.tokens:,}", dollars(each.usd)),
            *(shown("seconds", each.seconds), _ending(each), _VERDICTS[each.passed], each.problem or ""),
        ]
        for each in results
    )
    table(["=provider", ">calls", ">tokens", ">cost", ">time", "end", "=result", ""], rows)
    if unpriced := sorted({model for each in results for model in each.unpriced}):
        say(f"The cost leaves out {', '.join(unpriced)}, for which the drill has no price.")
    if any(each.passed is None for each in results):
        say("An open result is neither a pass nor a failure. Give --max-seconds to judge a stalled call.")
    failed = [each for each in results if each.passed is False]
    if failed and failed[0].output:
        say("", f"Its last output against {failed[0].provider}:")
        say(*(f"  {line}" for line in failed[0].output.splitlines()[-10:]), "")
    if failed:
        say(f"Failed against {len(failed)} of {counted(len(results), 'provider')}.")
    else:
        passed, most = sum(each.passed is True for each in results), max(each.calls for each in results)
        providers = counted(len(results), "provider")
        say(f"Passed against {passed} of {providers}, in at most {counted(most, 'call')}.")
