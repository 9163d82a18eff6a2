"""The run of one request."""

import asyncio
from typing import Any, Self
from weakref import WeakSet

from loopbound.api.runner import Runner
from loopbound.lifecycle.ending import close_run
from loopbound.lifecycle.postponed import Postponed
from loopbound.state.breach import fault
from loopbound.state.effects import Routine
from loopbound.state.run import RunState
from loopbound.state.scope import Scope, current
from loopbound.stores.ledger import RunFinished
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.outcome import Status, Stop

_CLIENT_LEFT = Stop(bound="killed", detail="The client disconnected before the response was complete.")
_NOBODY = 0, 0
_LOOK_AGAIN = 0.25
_requests: WeakSet[RunState] = WeakSet()


class RequestRun(Runner):
    _fault: Stop | None = None
    _postponed: Postponed | None = None
    _inside: "RequestRun | None" = None

    @classmethod
    async def of(cls, budget: BudgetFields, inside: Self | None, **options: Any) -> Self:
        """`inside` is the run that an outer middleware has given the same request."""
        request = cls(budget, **options)
        request._inside = inside
        try:
            return await request.aopen()
        except ValueError as error:  # a health check or a login has no tenant, and needs none
            lacks = "run_id" if isinstance(error, RunFinished) else "tenant"
            request = cls(budget.model_copy(update={"tenant_usd": None}))
            request._inside, request._fault = inside, fault(f"the request has no usable {lacks}", error)
            return await request.aopen()

    @property
    def state(self) -> RunState:
        return self._scope.run

    def _around(self) -> Scope | None:
        if self._inside:
            return self._inside._scope
        # A server can start a request in the context of an earlier one, which may be another tenant's.
        scope = current()
        return None if scope and any(run in _requests for run in scope.run.chain) else scope

    def _start(self, run: RunState) -> Routine[None]:
        _requests.add(run)
        if self._options["run_id"] is None:
            self._postponed = Postponed(run, self._fault)
        else:
            yield from super()._start(run)

    def end(self, error: BaseException | None, *, client_left: bool) -> Routine[BaseException | None]:
        """Returns the error that must go on to the server: None if it is only the stop."""
        run = self.state
        if self._postponed and self._postponed.end_unused():
            return error
        try:
            if run.postponed:
                yield from run.postponed()
        except asyncio.CancelledError as cancellation:
            error = cancellation
        error = yield from close_run(run, error, given_up=_CLIENT_LEFT if client_left else None)
        if client_left:
            self._end_unread_streams()
        return error

    def _end_unread_streams(self) -> None:
        """A framework drops the response's generator unclosed, and with it the model's stream."""
        run = self.state
        with run.tree.lock:
            holds = [*run.tally.holds]
        if any(hold.kind == "tool" or hold.is_waitable(_NOBODY) for hold in holds):
            asyncio.get_running_loop().call_later(_LOOK_AGAIN, self._end_unread_streams)
        elif run.tally.holds:
            run.abort(_CLIENT_LEFT, Status.CANCELLED)
