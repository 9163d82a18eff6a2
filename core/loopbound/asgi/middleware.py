"""Run an application's requests under a budget."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from loopbound.api.budget import Budget
from loopbound.api.runner import GRACE
from loopbound.asgi.answers import Message
from loopbound.asgi.connections import Http, Receive, Send, WebSocket
from loopbound.asgi.request_run import RequestRun
from loopbound.state.effects import adrive
from loopbound.state.interrupt import Cancellable
from loopbound.values.caps import Cap, Rate
from loopbound.values.outcome import BudgetExceeded, Status

T = TypeVar("T")
OfScope = Callable[[Message], T | Awaitable[T]]

_CONNECTIONS = {"http": Http, "websocket": WebSocket}
_KEY = "loopbound"


class BudgetMiddleware:
    """Give each HTTP request and each WebSocket a run, which starts with its first model or tool call.

    `budget`, `tenant` and `caps` are values, or functions of the ASGI scope, sync or async.

    Args:
        app: The ASGI application.
        budget: The limits for each request.
        tenant: Whose request it is, for `tenant_usd` and for reports.
        caps: Each `Cap` and `Rate` that the request shares with others.
        run_id: A function of the scope. It names the run that a request starts or resumes, or gives None.
    """

    def __init__(
        self,
        app: Callable[[Message, Receive, Send], Awaitable[None]],
        budget: Budget | OfScope[Budget] = Budget(),  # noqa: B008 (it is frozen)
        *,
        tenant: str | OfScope[str | None] | None = None,
        caps: Iterable[Cap | Rate] | OfScope[Iterable[Cap | Rate] | None] = (),
        run_id: OfScope[str | None] | None = None,
    ) -> None:
        if not callable(budget):
            _check(budget)
        if not (callable(caps) or isinstance(caps, Cap | Rate)):
            caps = tuple(caps or ())  # an iterator would serve only the first request
        self.app, self._options = app, (budget, tenant, caps, run_id)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] not in _CONNECTIONS:
            await self.app(scope, receive, send)
            return
        budget, tenant, caps, run_id = [await _value(each, scope) for each in self._options]
        outer = scope.get(_KEY)
        request = await RequestRun.of(_check(budget), outer, tenant=tenant, caps=caps or (), run_id=run_id)
        scope[_KEY] = request
        try:
            await self._serve(request, scope, receive, send)
        finally:
            scope[_KEY] = outer

    async def _serve(self, request: RequestRun, scope: Message, receive: Receive, send: Send) -> None:
        run, block, error = request.state, Cancellable(request.state, GRACE), None

        def spare_the_app() -> None:
            """What follows a whole response is a background task or clean-up. Only its calls are ended."""
            run.on_abort(block.interrupt, wanted=False)

        connection = _CONNECTIONS[scope["type"]](run, scope, receive, send, spare_the_app)
        run.on_abort(block.interrupt)
        try:
            with block, request.active():
                await self.app(scope, connection.receive, connection.send)
        except BaseException as raised:
            error = raised
        spare_the_app()
        connection.app_ended()
        if isinstance(error, GeneratorExit):
            raise error
        error = await adrive(request.end(error, client_left=connection.client_left))
        assert run.outcome
        if error and run.outcome.status is Status.CANCELLED:
            raise error
        is_whole = await connection.finish(run.outcome)
        if error:
            raise error
        if not is_whole:  # the server then breaks off the response, so it cannot pass for a whole one
            raise BudgetExceeded(run.outcome)


async def _value(given: Any, scope: Message) -> Any:
    value = given(scope) if callable(given) and not isinstance(given, Budget) else given
    return await value if inspect.isawaitable(value) else value


def _check(budget: object) -> Budget:
    if not isinstance(budget, Budget):
        raise TypeError(
            f"budget must be a Budget or a function that returns one, not {type(budget).__name__}."
        )
    return budget
