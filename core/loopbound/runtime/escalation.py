"""Ask a person whether a run may go on, and carry out the answer."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from loopbound.rules.bounds import in_units
from loopbound.runtime import report
from loopbound.runtime.breach import Breach
from loopbound.runtime.effects import Steps
from loopbound.runtime.interrupt import UserCall
from loopbound.runtime.live import Live
from loopbound.runtime.refusal import Refused
from loopbound.runtime.verify import verify
from loopbound.stores.approvals import PREFIX, Pending
from loopbound.values.decision import Decision, Grant, as_decision
from loopbound.values.outcome import ApprovalRequest, Status, Stop

_POLL = 0.2


@dataclass(frozen=True)
class AnswerInStore:
    """Stands where an approver would: the answer comes through the store."""

    timeout: float | None

    def __call__(self, request: ApprovalRequest) -> None:
        raise TypeError("Pass wait_for_answer(...) as Budget(approver=...); it is not called directly.")


def escalate(breach: Breach, since: int, tool: tuple[str, object] | None, verifying: bool) -> Steps[None]:
    """One question at a time: a caller that finds one open waits, then looks at the bound again.

    `since` is the count of decisions from before the breach was found. A later one may have cleared it.
    """
    run, tree = breach.run, breach.run.tree
    if verifying:  # inside the open question, if there is one
        yield from _decide(breach, tool)
        return
    with tree.lock:
        version, taken, tree.deciding = tree.changed.version, tree.deciding, True
    if taken:
        if not (yield tree.wait(version)):
            run.latch(breach.stop, Status.INCOMPLETE)
        return
    try:
        if not run.latched and since == tree.decisions:
            yield from _decide(breach, tool)
            tree.decisions += 1
    finally:
        tree.deciding = False
        tree.changed.fire()


def _decide(breach: Breach, tool: tuple[str, object] | None) -> Steps[None]:
    run, stop = breach.run, breach.stop
    name, arguments = tool or (None, None)
    request = ApprovalRequest(
        id=uuid.uuid4().hex,
        run_id=run.id,
        name=run.terms.name,
        task=run.task,
        tenant=run.tenant,
        tool=name,
        arguments=arguments,
        usage=report.usage(run),
        **dict(stop),
    )
    pending = Pending(request=request, grant=breach.grant, amount=breach.amount)
    approver = run.bounds.approver
    if stop.bound == "checkpoint_every" and "checkpoint" in run.terms.verify_at:
        if rejected := (yield from verify(run, report.work_so_far(run), "the work at a checkpoint")):
            if run.bounds.action("verifier") != "warn":
                run.latch(rejected)
                return
            run.warn("verifier:checkpoint", rejected.detail)
        if not approver:
            yield from apply(run, pending, Decision.grant())
            return
    run.emit("escalated", subject=stop.bound, detail=stop.detail, stop=stop)
    if not approver or isinstance(approver, AnswerInStore):
        yield from _publish(run, pending)
    decision = (yield from _with_clocks_stopped(run, _ask(run, approver, request))) if approver else None
    if decision:
        yield from apply(run, pending, decision)
    elif not run.latched:
        if approver and not isinstance(approver, AnswerInStore):
            yield from _publish(run, pending)
        detail = f"{stop.detail} The run is paused: start it again with its run_id and a decision."
        run.latch(stop.model_copy(update={"detail": detail}), Status.PAUSED, request)


@contextmanager
def clocks_stopped(run: Live) -> Iterator[None]:
    with run.tree.lock:
        for each in run.chain:
            each.clock.pause()
    try:
        yield
    finally:
        with run.tree.lock:
            for each in run.chain:
                each.clock.resume()


def _with_clocks_stopped(run: Live, steps: Steps[Decision | None]) -> Steps[Decision | None]:
    began = time.monotonic()
    with clocks_stopped(run):
        decision = yield from steps
    for each in run.chain:
        yield from grant(each, {"paused_ms": round((time.monotonic() - began) * 1000)})
    return decision


def _ask(run: Live, approver: object, request: ApprovalRequest) -> Steps[Decision | None]:
    if isinstance(approver, AnswerInStore):
        until = time.monotonic() + (math.inf if approver.timeout is None else approver.timeout)
        while not (answered := (yield from take_answer(run))):
            wait = run.tree.wait(run.tree.changed.version, _POLL)
            if run.is_aborted() or time.monotonic() >= until or not (yield wait):
                return None
        return answered.decision
    assert callable(approver)
    try:
        answer = yield UserCall("The approver", approver, (request,), None, run)
        return None if answer is None else as_decision(answer)
    except Refused:
        raise
    except Exception as error:
        return Decision.abandon(f"the approver failed with {type(error).__name__}: {error}")


def _publish(run: Live, pending: Pending) -> Steps[None]:
    if not run.terms.record_arguments:
        pending = pending.model_copy(
            update={"request": pending.request.model_copy(update={"arguments": None})}
        )
    tree, key = run.tree, PREFIX + run.id
    while True:
        old, _ = yield tree.store(tree.ledger.get, key)
        if (yield tree.store(tree.ledger.compare_and_set, key, old, pending.dump())):
            return


def take_answer(run: Live, given: Decision | None = None) -> Steps[Pending | None]:
    """Remove the run's open question if it has an answer, so that each answer counts once."""
    tree, key = run.tree, PREFIX + run.id
    text, _ = yield tree.store(tree.ledger.get, key)
    if text is None:
        return None
    pending = Pending.model_validate_json(text)
    # The first answer stands, and a no always does.
    decision = given if given and given.kind == "abandon" else pending.decision or given
    if decision and (yield tree.store(tree.ledger.compare_and_set, key, text, None)):
        return pending.model_copy(update={"decision": decision})
    return None


def apply(run: Live, pending: Pending, decision: Decision) -> Steps[None]:
    request = pending.request
    if decision.kind == "abandon":
        _decline(run, request, f"It was not approved{': ' * bool(decision.text)}{decision.text}.")
        return
    more = {field: in_units(field, figure) for field, figure in decision.more or () if figure}
    field = pending.grant.partition("@")[0]
    if field in Grant.model_fields:
        plain_yes = decision.kind == "grant" and decision.more is None
        more[pending.grant] = pending.amount if plain_yes else more.pop(field, 0)
        if not more[pending.grant]:
            _decline(run, request, f"The decision granted no more {field}.")
            return
    elif decision.kind == "redirect" and request.bound in ("approval", "breaker"):
        run.denials[pending.grant] = decision.text
    else:
        more[pending.grant] = pending.amount
    yield from grant(run, more)
    if request.bound == "repeats" and run.detector:
        with run.tree.lock:
            run.detector.forgive()
    if decision.kind == "redirect" and pending.grant not in run.denials:
        run.notice = decision.text


def _decline(run: Live, request: ApprovalRequest, why: str) -> None:
    stop = Stop(bound=request.bound, limit=request.limit, used=request.used, detail=f"{request.detail} {why}")
    run.latch(stop, Status.INCOMPLETE)


def grant(run: Live, more: dict[str, int]) -> Steps[None]:
    if more:
        totals = yield run.tree.store(run.tree.ledger.adjust, run.id, more)
        run.regrant(totals)
