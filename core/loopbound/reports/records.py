"""What a store tells an operator."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from loopbound.state.bounds import as_figure
from loopbound.stores.backend import Control, FoundRun, FoundStep, SharedBalance
from loopbound.stores.text import optional, readable, readable_stop
from loopbound.values.amounts import to_usd
from loopbound.values.base import Report
from loopbound.values.diagnosis import Diagnosis
from loopbound.values.outcome import Stop, Usage


class RunRecord(Report):
    """One run, as a store keeps it."""

    run_id: str
    """The id that it is recorded and resumed under."""
    parent_id: str | None
    """The run that it is inside."""
    name: str
    """Its budget's name."""
    task: str | None
    """Its `task=`."""
    tenant: str | None
    """Whose run it is."""
    status: str
    """An outcome's status, or "running", or "crashed"."""
    stop: Stop | None
    """Why it ended early."""
    started: datetime
    """When it started, in UTC."""
    usage: Usage
    """What it and the runs below it have spent. Open holds are left out."""
    limits: dict[str, Decimal]
    """The bounds that it was last started with, before any grant."""
    hard: bool
    """Every call had a true upper bound."""
    warnings: tuple[str, ...] = ()
    """Its outcome's warnings."""
    diagnosis: Diagnosis | None = None
    """Where its calls came from, and what failed."""
    granted: dict[str, Decimal] = {}
    """What people have added to `limits`."""

    def _limits_now(self) -> dict[str, Decimal]:
        return {bound: limit + self.granted.get(bound, 0) for bound, limit in self.limits.items()}


class StepRecord(Report):
    """One model or tool call."""

    id: str
    """The call's own id, for `store.correct`."""
    run_id: str
    """The innermost run."""
    started: datetime
    """When it started, in UTC."""
    kind: str
    """"model", "embedding" or "tool"."""
    name: str
    """The model's or the tool's."""
    label: str
    """The node, agent or task that made the call."""
    state: str
    """"settled"; "open", where `usage` is the hold; "unconfirmed", an estimate; or "corrected" by hand."""
    usage: Usage
    """What it was charged, and how long it took."""
    error: str | None
    """How it failed, if it did."""
    fingerprint: str
    """Equal for calls that are the same."""
    arguments: str | None
    """A tool's arguments, under `record_arguments=True`."""
    tenant: str | None = None
    """Whose call it was."""
    cached_tokens: int = 0
    """How many of the input tokens were read from the provider's cache."""
    waited_for_room: float = 0
    """Seconds before `started`, spent waiting for other calls to settle."""
    waited_for_person: float = 0
    """Seconds spent waiting for a person's answer."""


class TenantRecord(Report):
    """One period of a tenant, or of any other key that runs share."""

    tenant: str
    """The tenant, or the cap's key."""
    period: str | None
    """"2027-01", "2027-W04", "2027-01-31" or "2027-01-31T23", then any first day and time zone.

    None is for ever, or nothing spent yet.
    """
    spent: Usage
    """What has been charged in the period."""
    held: Usage
    """What is reserved and not yet charged."""
    cap: Decimal | None
    """In dollars: the operator's if there is one, or else the one that its latest call came with."""
    cap_is_set: bool
    """An operator set the cap."""
    frozen: str | None
    """The reason, while it is frozen."""


class RunFigures(NamedTuple):
    """A run's numbers, light enough to read by the hundred thousand."""

    run_id: str
    """The run's id."""
    name: str
    """Its budget's name."""
    tenant: str | None
    """Whose run it is."""
    task: str | None
    """Its `task=`."""
    status: str
    """An outcome's status, or "running", or "crashed"."""
    bound: str | None
    """The bound that stopped it."""
    limits: Mapping[str, Decimal]
    """The bounds that it was last started with."""
    started: float
    """In Unix seconds."""
    seconds: float
    """How long it ran."""
    model_calls: int
    """Requests to a model, retries included."""
    tool_calls: int
    """Calls of tools."""
    input_tokens: int
    """Input, cached or not."""
    output_tokens: int
    """Output, with reasoning."""
    tokens: int
    """Input and output together."""
    usd: Decimal
    """Dollars spent."""


def run_record(found: FoundRun) -> RunRecord:
    run, start = found.run, found.run.start
    return RunRecord(
        run_id=start.run_id,
        parent_id=start.parent_id,
        name=readable(start.name),
        task=optional(start.task),
        tenant=start.tenant,
        status=str(found.status),
        stop=readable_stop(run.stop),
        started=datetime.fromtimestamp(run.started, UTC),
        usage=Usage._of(found.spent, run.seconds, found.estimated),
        limits={bound: Decimal(limit) for bound, limit in start.limits.items()},
        hard=run.hard,
        diagnosis=Diagnosis.model_validate(json.loads(run.diagnosis)) if run.diagnosis else None,
        warnings=tuple(map(readable, run.warnings)),
        granted={b: Decimal(str(as_figure(b, more))) for b, more in run.grants.items() if b in start.limits},
    )


def step_records(steps: list[FoundStep]) -> list[StepRecord]:
    return [step_record(found) for found in sorted(steps, key=lambda found: found.started)]


def step_record(found: FoundStep) -> StepRecord:
    return StepRecord(
        id=found.id,
        run_id=found.run_id,
        started=datetime.fromtimestamp(found.started, UTC),
        kind=found.kind,
        name=readable(found.name),
        label=readable(found.label),
        state=found.state,
        usage=Usage._of(found.step.amounts, found.step.seconds, found.step.estimated),
        error=optional(found.step.error),
        fingerprint=readable(found.step.fingerprint),
        arguments=optional(found.step.arguments),
        tenant=found.tenant,
        cached_tokens=found.step.cached,
        waited_for_room=found.step.waited_for_room,
        waited_for_person=found.step.waited_for_person,
    )


def tenant_record(balance: SharedBalance, control: Control) -> TenantRecord:
    cap = balance.usd if control.usd is None else control.usd
    return TenantRecord(
        tenant=balance.key,
        period=balance.period or None,
        spent=Usage._of(balance.spent, estimated=balance.estimated),
        held=Usage._of(balance.held),
        cap=None if cap is None else to_usd(cap),
        cap_is_set=control.usd is not None,
        frozen=control.frozen,
    )
