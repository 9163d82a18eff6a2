"""How a run ended."""

import json
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, PlainSerializer
from pydantic_core import to_jsonable_python

from loopbound.values.amounts import Amounts, dollars, to_usd
from loopbound.values.base import Report
from loopbound.values.diagnosis import Diagnosis
from loopbound.values.text import counted, plain


def _plain(value: object) -> object:
    """One level of an object that JSON does not know. An iterator is named, since reading would use it up."""
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):
        return repr(value)
    return (
        list(value)
        if isinstance(value, Set)
        else to_jsonable_python(value, fallback=repr, bytes_mode="base64")
    )


def _jsonable(value: object) -> Any:
    try:
        text = json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):  # it has odd keys, or refers to itself
        return ascii(value)
    return json.loads(text.encode(errors="replace"))


UserValue = Annotated[Any, PlainSerializer(_jsonable, when_used="json")]


class Status(StrEnum):
    """How a run ended. Each status equals its name in lower case."""

    COMPLETE = "complete"
    """The work finished, and its result was accepted."""
    INCOMPLETE = "incomplete"
    """A bound ended the run first. Its partial work is kept."""
    PAUSED = "paused"
    """It waits for a person, and can be resumed."""
    FAILED = "failed"
    """The work raised an error, or reached a bound whose action is `fail`."""
    CANCELLED = "cancelled"
    """It was cancelled, or the reader of its stream left."""


class Usage(Report):
    """What was spent."""

    model_calls: int = 0
    """Requests to a model, retries included."""
    tool_calls: int = 0
    """Calls of tools."""
    input_tokens: int = 0
    """Input, cached or not."""
    output_tokens: int = 0
    """Output, with reasoning."""
    tokens: int = 0
    """Input and output together."""
    usd: Decimal = Decimal(0)
    """Dollars, for models and for tools that have a price."""
    seconds: float = 0
    """Time, less what was spent waiting for a person."""
    estimated: bool = False
    """Some call reported no usage and was charged its hold or an estimate."""

    @staticmethod
    def _of(amounts: Amounts, seconds: float = 0, estimated: bool = False) -> "Usage":
        fields: dict[str, Any] = {**amounts._asdict(), "usd": to_usd(amounts.usd)}
        return Usage(**fields, seconds=seconds, estimated=estimated)


class Remaining(Report):
    """What a run, the runs above it and their shared caps still allow. None where there is no bound."""

    model_calls: int | None = None
    """Requests to a model."""
    tool_calls: int | None = None
    """Calls of tools."""
    input_tokens: int | None = None
    """Tokens of input."""
    output_tokens: int | None = None
    """Tokens of output."""
    tokens: int | None = None
    """Input and output together."""
    usd: Decimal | None = None
    """Dollars."""
    seconds: float | None = None
    """The time until the deadline."""


class Stop(Report):
    """Why a run ended early."""

    bound: str
    """What stopped it: the name of a field of `Budget`, or another cause.

    Those are `caps` (a `Cap`), `breaker` (an open one), `approval` (a tool needs it), `framework_limit` (the
    framework's own), `unpriced` (no price, under a money bound that you set), `killed` (cancelled, stopped
    from outside or frozen), `rate` (one call is larger than a `Rate` allows) and `fault` (a request could not
    be read, or a function such as `token_counter` raised). `store` means that the store failed.
    """
    limit: int | float | Decimal | None = None
    """The bound's value, if it has one."""
    used: int | float | Decimal | None = None
    """How much of it was used."""
    detail: str = ""
    """What happened, and then the advice."""
    advice: str = ""
    """What to change. It suggests a higher bound only for a run that was making progress."""
    resets_at: datetime | None = None
    """When the shared cap renews, in its time zone, or when the breaker lets a call through again."""


class ApprovalRequest(Report):
    """A question for a person: may this run go on?"""

    id: str
    """The question's own id, for `store.answer(request_id=...)`."""
    run_id: str
    """The run that asks."""
    name: str = ""
    """Its budget's name."""
    task: str | None = None
    """Its `task=`."""
    tenant: str | None = None
    """Whose run it is."""
    bound: str
    """What made it ask, as in `Stop.bound`."""
    limit: int | float | Decimal | None = None
    """The bound's value, if it has one."""
    used: int | float | Decimal | None = None
    """How much of it is used."""
    detail: str = ""
    """What happened, in words."""
    resets_at: datetime | None = None
    """When the shared cap renews, or when the breaker lets a call through again."""
    tool: str | None = None
    """The tool that is asked about, if any."""
    arguments: UserValue = None
    """What that tool would be called with."""
    usage: Usage = Usage.model_construct()
    """What the run has spent so far."""


class Outcome(Report):
    """How a run ended, what it spent, and the work that it got done."""

    status: Status
    """Whether it finished, and if not, how it ended."""
    run_id: str
    """The id that it is recorded and resumed under."""
    name: str = ""
    """Its budget's name."""
    value: UserValue = None
    """The result. Only a complete run has one."""
    verified: bool = False
    """A verifier accepted the result."""
    partial: UserValue = None
    """The work so far: what was put in `run.partial`, or else the last 1,000 replies and tool results."""
    answer: str | None = None
    """The text of a wrap-up."""
    stop: Stop | None = None
    """Why it ended early, or None if nothing stopped it."""
    request: ApprovalRequest | None = None
    """What a paused run is waiting to be told."""
    usage: Usage
    """What it spent, with the runs inside it."""
    usage_by: dict[str, Usage] = {}
    """Usage for each node, agent or task that spent some."""
    tools: dict[str, int] = {}
    """How often each tool ran."""
    diagnosis: Diagnosis | None = None
    """Where its calls came from, and what failed. A complete run has one only if it lost its prompt cache."""
    hard: bool = True
    """Every call had a true upper bound."""
    warnings: tuple[str, ...] = ()
    """What you should know of but did not stop it, such as a guessed price."""

    def summary(self) -> str:
        """An account of the run for an engineer."""
        usage = self.usage
        spent = (
            f"{counted(usage.model_calls, 'model call')}, {counted(usage.tool_calls, 'tool call')}, "
            f"{counted(usage.tokens, 'token')}, "
            f"{dollars(usage.usd)}{' (estimated)' * usage.estimated}, {usage.seconds:.1f} s"
        )
        stop, found = self.stop, self.diagnosis.lines() if self.diagnosis else []
        lines = [stop.detail.replace(f" {stop.advice}", "") if stop.advice else stop.detail] if stop else []
        lines += [*found, stop.advice] if stop and stop.advice else found
        lines.append(f"Run {self.run_id}: {self.status}{', verified' * self.verified} ({spent}).")
        return "\n".join(map(plain, [*lines, *(f"Warning: {warning}" for warning in self.warnings)]))

    def user_message(self, contact: str | None = None) -> str:
        """An account of the run for the person who asked. It names no bound, cost, model or tool.

        Args:
            contact: Whom to ask for help, such as an email address.
        """
        if self.status == Status.COMPLETE:
            return "Your request is done."
        why = ": a usage limit was reached" if self.stop and self.stop.bound in _CAPS else ""
        parts = [_OPENINGS.get(self.status, f"Sorry, your request could not be finished{why}.")]
        if self.stop and self.stop.resets_at and self.status not in _OPENINGS:
            parts.append(f"You can try again from {_to_the_minute(self.stop.resets_at)}.")
        if steps := self.usage.model_calls or self.usage.tool_calls:
            tried = f"We worked on it for {counted(steps, 'step')}"
            if self.usage.model_calls and (actions := self.usage.tool_calls):
                tried += f" and tried {counted(actions, 'action')}"
            parts.append(tried + ".")
        if self.answer:
            parts.append(f"Here is what we have so far:\n\n{self.answer}\n\n")
        if contact:
            parts.append(f"For help, contact {contact}.")
        return " ".join(parts).replace("\n\n ", "\n\n").strip()


def _to_the_minute(moment: datetime) -> str:
    moment += timedelta(seconds=-moment.timestamp() % 60)
    return f"{moment.day} {moment:%B %Y, %H:%M %Z}"


_CAPS = ("tenant_usd", "caps")
_OPENINGS = {
    Status.PAUSED: "Your request could not be finished yet: it is waiting for a person to review it.",
    Status.CANCELLED: "Your request was cancelled, so it could not be finished.",
}


class BudgetExceeded(Exception):
    """A run was stopped. `outcome` says why and holds the partial work.

    Args:
        outcome: How the run ended.
    """

    def __init__(self, outcome: Outcome) -> None:
        Exception.__init__(self, outcome.summary())
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome,)


class ReplyCut(RuntimeError):
    """A stream reached loopbound's working cap. The run goes on, and a retry gets more room."""
