"""The life of a call, from top to bottom: admit it, send it, and settle it.

Every optional feature comes in through `call.hooks`.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from loopbound.calls import lost_usage, settling
from loopbound.calls.actions import fail_closed
from loopbound.calls.call import Call, drain
from loopbound.calls.hooks import StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.state import events
from loopbound.state.accounts import accounts_of
from loopbound.state.breach import Breach, out_of_time
from loopbound.state.effects import Routine, Wait
from loopbound.state.refusal import Refused, refused
from loopbound.state.run import RunState
from loopbound.values.prompt import Reply

_LATE_REFUSAL_SECONDS = 0.01
_TURNED_DOWN = (400, 403, 404, 422)


class Answer(Protocol):
    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def content(self) -> bytes | None: ...


A = TypeVar("A", bound=Answer)
C = TypeVar("C", bound=Call)
M = TypeVar("M", bound=ModelCall)


class Client(Protocol[A]):
    is_async: bool
    take_hold: Callable[[Any], Routine[None]]
    """Sizes the call, and waits for room."""

    def send_once(self) -> Routine[A]:
        """Send the admitted request. An error is settled, and raised."""

    def read(self, answer: A) -> Routine[Reply]:
        """What a successful answer says."""


def carry_out(call: ModelCall, client: Client[A]) -> Routine[tuple[A, bool]]:
    """Returns the answer for the caller, and whether it is a success. Raises `Refused` if the run says no."""
    while True:
        yield from admit_model(call, client.take_hold, is_async=client.is_async)
        answer = yield from client.send_once()
        if answer.content is None:  # a stream, which is settled when it ends
            return answer, True
        if 200 <= answer.status < 300:
            if not (yield from settling.finish(call, (yield from client.read(answer)))):
                call.forget_helpers()
                return answer, True
        elif not should_resend(call, answer.status, answer.content):
            yield from lost_usage.after_status(call, answer.status)
            return answer, False


def admit(call: C, take_hold: Callable[[C], Routine[None]]) -> Routine[None]:
    """Return once the call has its hold, or raise `Refused`."""
    run = call.run
    try:
        if run.postponed:
            yield from run.postponed()
        while True:
            call.raise_if_stopped()
            call.accounts = accounts_of(run).totals
            try:
                if run.least_seconds_left() <= 0:
                    raise out_of_time(min(run.chain, key=RunState.seconds_left))
                for each in call.hooks:
                    yield from each.before() or ()
                yield from take_hold(call)  # sizes the call, and waits for room
                for each in call.hooks:
                    yield from each.on_hold() or ()
                break
            except StartOver:
                continue
            except Breach as error:
                breach = error
            yield from _resolve(call, breach)
    except GeneratorExit:
        raise
    except BaseException as error:
        yield from call.settle(None)
        if isinstance(error, Refused) and error.stopped.run.outcome:
            # No `Halt` ends a loop that has outlived its run, so keep it from spinning.
            yield Wait(run.tree.changed, run.tree.changed.version, _LATE_REFUSAL_SECONDS)
        if isinstance(error, Refused) or not isinstance(error, Exception):
            raise
        fail_closed(run, f"a call to {call.name or 'a model'} could not be checked", error)
        raise refused(run) from error
    finally:
        run.tree.short_of_room.pop(call, None)
        if call.waiter:
            call.leave_queue()
    call.began = call.hold.began = time.monotonic()


def admit_model(call: M, take_hold: Callable[[M], Routine[None]], *, is_async: bool) -> Routine[None]:
    """A refused task first waits for the calls in flight, which its error would cancel."""
    call.begin()
    try:
        yield from admit(call, take_hold)
    except Refused as refusal:
        if is_async and refusal.stopped.run.stopping.reason:
            yield from drain(refusal.stopped.run)
        raise


def _resolve(call: Call, breach: Breach) -> Routine[None]:
    """Let a plug-in deal with a bound that the call would pass. If none does, the run stops."""
    try:
        for each in reversed(call.hooks):
            yield from each.resolve(breach) or ()
    except StartOver:
        return
    breach.run.stop(breach.stop)
    events.announce_stop(breach.run)
    raise refused(breach.run)


def should_resend(call: ModelCall, status: int, content: bytes) -> bool:
    """Whether the error may be about something that loopbound added. The next try is then the same call."""
    if call.output.should_resend(status, content):
        return True
    is_ours = any(each.should_resend(status, content) for each in call.hooks) or (
        status in _TURNED_DOWN and any(each.undo_edit(status) for each in call.hooks)
    )
    if is_ours:
        call.edit_again()
    return is_ours
