"""Everything that reaches the terminal. No string is read as markup, and none can carry a control code."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import islice

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from loopbound.reports.records import StepRecord
from loopbound.reports.statistics import shown
from loopbound.values.amounts import dollars
from loopbound.values.outcome import Usage
from loopbound.values.text import plain

GENERATED_ID = re.compile("[0-9a-f]{32}")
SHORT_ID = 10
_UNLIMITED = 10_000


@dataclass(frozen=True)
class Styled:
    text: str
    style: str


Rows = Iterable[Sequence[str | Styled]]


def clipped(text: str | None, most: int = 60) -> str:
    return text[: most - 3] + "..." if text and len(text) > most else text or ""


def short_id(run_id: str) -> str:
    return run_id[:SHORT_ID] if GENERATED_ID.fullmatch(run_id) else run_id


def named(name: str) -> str:
    return name or "(no name)"


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"


def cost(usage: Usage) -> str:
    return "~" * usage.estimated + dollars(usage.usd)


def step_note(step: StepRecord) -> str:
    waits = {"room": step.waited_for_room, "a person": step.waited_for_person}
    notes = [step.state if step.state != "settled" else None, step.error, step.arguments]
    notes += [f"waited {shown('seconds', seconds)} for {what}" for what, seconds in waits.items() if seconds]
    return "; ".join(clipped(each) for each in notes if each)


def say(*lines: str) -> None:
    for line in lines:
        print(plain(line))


def emit(data: object) -> None:
    """JSON in ASCII, with money as exact decimal strings."""
    print(json.dumps(data, indent=2, default=_jsonable))


def emit_rows(rows: Iterable[object]) -> None:
    """A long JSON array, written as it is made. A row that is a string is JSON already."""
    opening, texts = "[", (row if isinstance(row, str) else _encode(row) for row in rows)
    while batch := ",\n  ".join(islice(texts, 1000)):
        print(opening, batch, sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _jsonable(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.__dict__
    return f"{value:f}" if isinstance(value, Decimal) else to_jsonable_python(value)


_encode = json.JSONEncoder(default=_jsonable).encode


def done(as_json: bool, message: str, **facts: object) -> None:
    """Confirm an action."""
    if as_json:
        emit(facts)
    else:
        say(message)


def table(headings: Sequence[str], rows: Rows) -> None:
    """A heading that starts with ">" is for figures; one with "=", for text that cannot wrap."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(
            heading.lstrip(">="),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=heading.startswith((">", "=")),
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(plain(c)) if isinstance(c, str) else Text(plain(c.text), c.style) for c in row))
    console = Console(markup=False, emoji=False, highlight=False)
    # Where wrapping would leave nothing readable, long lines are better than lost figures.
    needed = console.measure(grid, options=console.options.update_width(_UNLIMITED))
    if not sys.stdout.isatty() or needed.minimum + len(headings) * 2 > console.width:
        console.width = _UNLIMITED
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().splitlines():
        print(line.rstrip())
