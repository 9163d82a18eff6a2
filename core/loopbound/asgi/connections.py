"""Stand between an application and its client, so that a stop can take the place of the answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from loopbound.asgi.answers import STATUS_HEADER, Message, codes, refusal, with_marks
from loopbound.features.escalation import clocks_stopped
from loopbound.state import report
from loopbound.state.run import RunState
from loopbound.values.outcome import BudgetExceeded, Outcome

Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

HEAD_WAIT, HEAD_WAIT_OF_A_GET = 10.0, 0.5
"""How long a response's head waits for its body, unless the run's first model call is under way.

A GET is often a feed, whose client waits for the head and may get no chunk for a long time.
"""
_CONTENT = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")
_LONGEST_REASON = 123


class Connection(ABC):
    client_left = False
    """The client went away before the response was whole."""

    def __init__(
        self, run: RunState, scope: Message, receive: Receive, send: Send, on_whole: Callable[[], None]
    ) -> None:
        self._run, self._receive, self._send, self._on_whole = run, receive, send, on_whole

    @abstractmethod
    async def receive(self) -> Message: ...

    @abstractmethod
    async def send(self, message: Message) -> None: ...

    def app_ended(self) -> None:
        return None

    @abstractmethod
    async def finish(self, outcome: Outcome) -> bool:
        """Send what is still owed. False if a stop has cut a response that had begun."""


class Http(Connection):
    """A framework sends a stream's head before it asks for the first chunk, so the head is held back."""

    def __init__(
        self, run: RunState, scope: Message, receive: Receive, send: Send, on_whole: Callable[[], None]
    ) -> None:
        super().__init__(run, scope, receive, send, on_whole)
        self._head_wait = HEAD_WAIT_OF_A_GET if scope["method"] == "GET" else HEAD_WAIT
        self._held: list[Message] = []
        self._has_begun = self._is_whole = False
        self._replaced_by: Outcome | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._late_head: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self.client_left |= message["type"] == "http.disconnect" and not self._is_whole
        return message

    async def send(self, message: Message) -> None:
        if self._late_head:
            await asyncio.shield(self._late_head)
        if not (self._has_begun or self._held) and message["type"] == "http.response.start":
            self._held.append(message)
            self._set_timer()
        elif self._held and message.get("more_body") and message.get("body") == b"":
            return  # a model's first chunk has no text
        elif self._held:
            self._held.append(message)
            # An error handler sends its 500 before it lets on what the error was.
            if self._held[0]["status"] < 500 or message.get("more_body") or self._run.postponed:
                await self._begin(self._stop_so_far())
        elif not self._replaced_by:
            await self._pass_on(message)
        if self._replaced_by and message.get("more_body"):
            raise BudgetExceeded(self._replaced_by)

    def app_ended(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def finish(self, outcome: Outcome) -> bool:
        is_stopped = outcome.stop is not None and not self.client_left
        with suppress(OSError):  # the client has gone
            if self._late_head:
                await self._late_head
            if not self._has_begun:
                await self._begin(outcome if is_stopped else None)
        return self._is_whole or self.client_left or not is_stopped

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._head_wait, self._stop_waiting)

    def _stop_waiting(self) -> None:
        run = self._run
        is_starting = run.postponed and run.clock.elapsed() > 0
        if is_starting or (not any(run.tally.spent) and run.tree.in_flight.count):
            self._set_timer()
        else:
            self._late_head = asyncio.ensure_future(self._begin(self._stop_so_far()))

    def _stop_so_far(self) -> Outcome | None:
        run = self._run
        stopped = run.stopped() or run.due_stop()
        return report.stopped_outcome(run, stopped) if stopped else None

    async def _begin(self, stopped: Outcome | None) -> None:
        """Send the messages that were held, or the stop in their place."""
        if self._timer:
            self._timer.cancel()
        messages, self._held, self._has_begun = self._held, [], True
        if stopped and messages and self._may_stand(messages[0]):
            messages[0] = {**messages[0], "headers": with_marks(messages[0].get("headers", ()), stopped)}
        elif stopped:
            self._replaced_by = stopped
            messages = refusal(stopped, messages[0].get("headers", ()) if messages else ())
        for message in messages:
            await self._pass_on(message)

    def _may_stand(self, head: Message) -> bool:
        """Whether the response is a wrap-up's answer, or shows that the application knows of the stop."""
        is_marked = any(name.lower() == STATUS_HEADER for name, _ in head.get("headers", ()))
        return (
            is_marked
            or head["status"] in (402, 429)
            or (self._run.stopping.has_last_call and head["status"] < 400)
        )

    async def _pass_on(self, message: Message) -> None:
        is_last = message["type"] in _CONTENT and not message.get("more_body")
        self._is_whole |= is_last and not self.client_left
        try:
            await self._send(message)
        except OSError:
            self.client_left = True
            raise
        if is_last:
            self._on_whole()


class WebSocket(Connection):
    _is_closed = False

    async def receive(self) -> Message:
        # The default deadline is there for a runaway, and a person may keep a quiet socket open all day.
        with nullcontext() if self._run.has_set_deadline() else clocks_stopped(self._run):
            message = await self._receive()
        self._is_closed |= message["type"] == "websocket.disconnect"
        return message

    async def send(self, message: Message) -> None:
        self._is_closed |= message["type"] in ("websocket.close", "websocket.http.response.start")
        await self._send(message)

    async def finish(self, outcome: Outcome) -> bool:
        if outcome.stop and not self._is_closed:
            text = outcome.user_message().encode(errors="replace")[:_LONGEST_REASON].decode(errors="ignore")
            reason = text[: text.rfind(".") + 1]
            with suppress(OSError):  # the client has gone
                await self._send({"type": "websocket.close", "code": codes(outcome)[1], "reason": reason})
        return True
