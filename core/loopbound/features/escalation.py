"""Ask a person whether a run may go on, and carry out the answer."""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from loopbound.calls.call import Call
from loopbound.calls.grants import grant
from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.notes.plugin import tell
from loopbound.features.verify import verify
from loopbound.state import events, report
from loopbound.state.accounts import RunAccount, accounts_of, part_of
from loopbound.state.bounds import in_units
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine, Wait, in_store
from loopbound.state.interrupt import UserCall
from loopbound.state.refusal import Refused
from loopbound.state.run import RunState
from loopbound.stores.approvals import PREFIX, Pending
from loopbound.values.amounts import Limits
from loopbound.values.decision import Decision, Grant, as_decision
from loopbound.values.outcome import ApprovalRequest, Status, Stop
from loopbound.values.text import described

_POLL = 0.2


@dataclass(frozen=True)
class AnswerInStore:
    """An approver that takes its answer from the store."""

    timeout: float | None

    def __call__(self, request: ApprovalRequest) -> None:
        raise TypeError("Pass wait_for_answer(...) as Budget(approver=...); it is not called directly.")


class Escalation(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        has_approvals = any(rule.approve for rule in run.budget.tools.values())
        return "escalate" in run.bounds.actions or "checkpoint_every" in run.bounds.base or has_approvals

    def for_model(self, call: Call) -> Hooks[Call]:
        return _MayAsk(call)

    for_tool = for_model


class _MayAsk(Hooks[Call]):
    def __init__(self, call: Call) -> None:
        self.call, self._since = call, call.run.tree.answers

    def before(self) -> Routine[None]:
        """While a person is being asked, new calls wait."""
        call, tree, began = self.call, self.call.run.tree, time.monotonic()
        version, self._since = tree.changed.version, tree.answers
        call.accounts = accounts_of(call.run).totals  # as they are after those answers
        if call.scope.verifying:
            return
        if tree.asking and (yield Wait(tree.changed, version)):
            call.leave_queue()
            call.hold.waited_for_person += time.monotonic() - began
            raise StartOver
        if call.kind == "model" and not call.last_of:
            call.accounts = [*call.accounts, *_checkpoints(call.run)]

    def resolve(self, breach: Breach) -> Routine[None]:
        call, run, began = self.call, breach.run, time.monotonic()
        if run.stopping.reason or run.bounds.action(breach.stop.bound) != "escalate":
            return
        tool = (call.name, call.arguments) if isinstance(call, ToolCall) else None
        yield from escalate(breach, self._since, tool, call.scope.verifying)
        events.announce_stop(run)
        if self._since != run.tree.answers:
            self._since = run.tree.answers
            call.hold.waited_for_person += time.monotonic() - began
        raise StartOver

    def on_cut(self, breach: Breach) -> bool:
        """A longer reply does not fit, so a person is asked before the request goes again."""
        return breach.run.bounds.action(breach.stop.bound) == "escalate"


def _checkpoints(run: RunState) -> list[RunAccount]:
    return [
        part_of(each, "checkpoint", Limits(model_calls=limit), "checkpoint_every")
        for each in run.chain
        if (limit := each.bounds.limit.get("checkpoint_every")) is not None and not each.stopping.due
    ]


def escalate(
    breach: Breach, since: int, tool: tuple[str, object] | None = None, verifying: bool = False
) -> Routine[None]:
    """One question at a time: a caller that finds one open waits, then looks at the bound again.

    `since` is the count of answers from before the breach was found. A later one may have cleared it.
    """
    run, tree = breach.run, breach.run.tree
    if verifying:  # inside the open question, if there is one
        yield from _decide(breach, tool)
        return
    version, answered = tree.changed.version, False
    if not tree.begin_question():
        if not (yield Wait(tree.changed, version)):
            run.stop(breach.stop, Status.INCOMPLETE)
        return
    try:
        if not run.stopping.reason and since == tree.answers:
            yield from _decide(breach, tool)
            answered = True
    finally:
        tree.end_question(answered=answered)


def _decide(breach: Breach, tool: tuple[str, object] | None) -> Routine[None]:
    run, stop = breach.run, breach.stop
    name, arguments = tool or (None, None)
    request = ApprovalRequest(
        id=secrets.token_hex(16),
        run_id=run.id,
        name=run.budget.name,
        task=run.task,
        tenant=run.tenant,
        tool=name,
        arguments=arguments,
        usage=report.usage(run),
        **dict(stop),
    )
    pending = Pending(request=request, grant=breach.grant, amount=breach.amount)
    approver = run.bounds.approver
    if stop.bound == "checkpoint_every" and "checkpoint" in run.budget.verify_at:
        if rejected := (yield from verify(run, run.work.so_far(), "the work at a checkpoint")):
            if run.bounds.action("verifier") != "warn":
                run.stop(rejected)
                return
            events.warn(run, "verifier:checkpoint", rejected.detail)
        if not approver:
            yield from apply(run, pending, Decision.grant())
            return
    events.emit(run, "escalated", subject=stop.bound, detail=stop.detail, stop=stop)
    if not approver or isinstance(approver, AnswerInStore):
        yield from _publish(run, pending)
    decision = (yield from _with_clocks_stopped(run, _ask(run, approver, request))) if approver else None
    if decision:
        yield from apply(run, pending, decision)
    elif not run.stopping.reason:
        if approver and not isinstance(approver, AnswerInStore):
            yield from _publish(run, pending)
        detail = f"{stop.detail} The run is paused: start it again with its run_id and a decision."
        run.stop(stop.model_copy(update={"detail": detail}), Status.PAUSED, request)


@contextmanager
def clocks_stopped(run: RunState) -> Iterator[None]:
    with run.tree.lock:
        for each in run.chain:
            each.clock.pause()
    try:
        yield
    finally:
        with run.tree.lock:
            for each in run.chain:
                each.clock.resume()


def _with_clocks_stopped(run: RunState, steps: Routine[Decision | None]) -> Routine[Decision | None]:
    began = time.monotonic()
    with clocks_stopped(run):
        decision = yield from steps
    for each in run.chain:
        yield from grant(each, {"paused_ms": round((time.monotonic() - began) * 1000)})
    return decision


def _ask(run: RunState, approver: object, request: ApprovalRequest) -> Routine[Decision | None]:
    if isinstance(approver, AnswerInStore):
        until = time.monotonic() + (math.inf if approver.timeout is None else approver.timeout)
        while not (answered := (yield from take_answer(run))):
            wait = Wait(run.tree.changed, run.tree.changed.version, _POLL)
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
        return Decision.abandon(f"the approver failed with {described(error)}")


def _publish(run: RunState, pending: Pending) -> Routine[None]:
    if not run.budget.record_arguments:
        pending = pending.model_copy(
            update={"request": pending.request.model_copy(update={"arguments": None})}
        )
    text = pending.dump()
    yield in_store(run, run.store.update, PREFIX + run.id, lambda *_: text)


def take_answer(run: RunState, given: Decision | None = None) -> Routine[Pending | None]:
    """Remove the run's open question if it has an answer, so that each answer counts once."""
    key = PREFIX + run.id
    text, _ = yield in_store(run, run.store.get, key)
    if text is None:
        return None
    pending = Pending.model_validate_json(text)
    # An answer that is already stored wins over `given`, unless `given` abandons the run.
    decision = given if given and given.kind == "abandon" else pending.decision or given
    if decision and (yield in_store(run, run.store.compare_and_set, key, text, None)):
        return pending.model_copy(update={"decision": decision})
    return None


def apply(run: RunState, pending: Pending, decision: Decision) -> Routine[None]:
    request = pending.request
    if decision.kind == "abandon":
        _decline(run, request, f"It was not approved{': ' * bool(decision.text)}{decision.text}.")
        return
    more = {field: in_units(field, figure) for field, figure in decision.more or () if figure}
    field = pending.grant.partition("@")[0]
    denies_a_tool = decision.kind == "redirect" and request.bound in ("approval", "breaker")
    if field in Grant.model_fields:
        plain_yes = decision.kind == "grant" and decision.more is None
        more[pending.grant] = pending.amount if plain_yes else more.pop(field, 0)
        if not more[pending.grant]:
            _decline(run, request, f"The decision granted no more {field}.")
            return
    elif denies_a_tool:
        run.bounds.denials[pending.grant] = decision.text
    else:
        more[pending.grant] = pending.amount
    yield from grant(run, more)
    if decision.kind == "redirect" and not denies_a_tool:
        tell(run, decision.text)


def _decline(run: RunState, request: ApprovalRequest, why: str) -> None:
    stop = Stop.model_validate(dict(request) | {"detail": f"{request.detail} {why}"})
    run.stop(stop, Status.INCOMPLETE)
