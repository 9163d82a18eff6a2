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
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    PAUSED = "paused"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Usage(Report):
    """What was spent."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tokens: int = 0
    usd: Decimal = Decimal(0)
    seconds: float = 0
    estimated: bool = False
    """Some call reported no usage and was charged its hold or an estimate."""

    @staticmethod
    def _of(amounts: Amounts, seconds: float = 0, estimated: bool = False) -> "Usage":
        fields: dict[str, Any] = {**amounts._asdict(), "usd": to_usd(amounts.usd)}
        return Usage(**fields, seconds=seconds, estimated=estimated)


class Remaining(Report):
    """What a run, the runs above it and their shared caps still allow. None where there is no bound."""

    model_calls: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tokens: int | None = None
    usd: Decimal | None = None
    seconds: float | None = None


class Stop(Report):
    """Why a run ended early."""

    bound: str
    limit: int | float | Decimal | None = None
    used: int | float | Decimal | None = None
    detail: str = ""
    """What happened, and then the advice."""
    advice: str = ""
    """What to change. It suggests a higher bound only for a run that was making progress."""
    resets_at: datetime | None = None
    """When the shared cap renews, in its time zone, or when the breaker lets a call through again."""


class ApprovalRequest(Report):
    """A question for a person: may this run go on?"""

    id: str
    run_id: str
    name: str = ""
    task: str | None = None
    tenant: str | None = None
    bound: str
    limit: int | float | Decimal | None = None
    used: int | float | Decimal | None = None
    detail: str = ""
    resets_at: datetime | None = None
    tool: str | None = None
    arguments: UserValue = None
    usage: Usage = Usage.model_construct()


class Outcome(Report):
    """How a run ended, what it spent, and the work that it got done."""

    status: Status
    run_id: str
    name: str = ""
    value: UserValue = None
    """The result. Only a complete run has one."""
    verified: bool = False
    partial: UserValue = None
    answer: str | None = None
    """The text of a wrap-up."""
    stop: Stop | None = None
    request: ApprovalRequest | None = None
    """What a paused run is waiting to be told."""
    usage: Usage
    usage_by: dict[str, Usage] = {}
    """Usage for each node, agent or task that spent some."""
    tools: dict[str, int] = {}
    """How often each tool ran."""
    diagnosis: Diagnosis | None = None
    """Where its calls came from, and what failed. A complete run has one only if it lost its prompt cache."""
    hard: bool = True
    """Every call had a true upper bound."""
    warnings: tuple[str, ...] = ()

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
        """An account of the run for the person who asked. It names no bound, cost, model or tool."""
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
    """A run was stopped. `outcome` says why and holds the partial work."""

    def __init__(self, outcome: Outcome) -> None:
        Exception.__init__(self, outcome.summary())
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome,)


class ReplyCut(RuntimeError):
    """A stream reached loopbound's working cap. The run goes on, and a retry gets more room."""
