"""Speak HTTP/2 to the program. Each of its streams goes on to the host as a request of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes
from multidict import CIMultiDict
from yarl import URL

from loopbound.gateway.messages import Problem, Relayed
from loopbound.gateway.relay import Relay

_WINDOW = 2**22
_SETTINGS = {SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW, SettingCodes.MAX_CONCURRENT_STREAMS: 1000}


class _Request(NamedTuple):
    task: asyncio.Task[None]
    body: asyncio.Queue[events.DataReceived | None]


class Http2(asyncio.Protocol):
    def __init__(self, relay: Relay, origin: URL) -> None:
        self._relay, self._origin = relay, origin
        self._h2 = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        self._requests: dict[int, _Request] = {}
        self._window_changed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings(dict(_SETTINGS.items()))
        self._h2.increment_flow_control_window(_WINDOW)
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        for request in self._requests.values():
            request.task.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._h2.receive_data(data):
                self._on(event)
        except (H2Error, UnicodeError):
            self._flush()
            self._transport.close()
        else:
            self._flush()

    def _on(self, event: Any) -> None:
        request = self._requests.get(getattr(event, "stream_id", 0))
        match event:
            case events.RequestReceived():
                task = asyncio.create_task(self._handle(event))
                task.add_done_callback(lambda _: self._requests.pop(event.stream_id))
                self._requests[event.stream_id] = _Request(task, asyncio.Queue())
            case events.DataReceived(flow_controlled_length=size) if size:
                # Only a stream's own window waits for its reader, so that it cannot hold up the others.
                self._h2.increment_flow_control_window(size)
                if request:
                    request.body.put_nowait(event)
            case events.StreamEnded() if request:
                request.body.put_nowait(None)
            case events.StreamReset() if request:
                request.task.cancel()
            case events.WindowUpdated() | events.RemoteSettingsChanged():
                self._window_changed.set()
            case events.ConnectionTerminated():
                self._transport.close()

    async def _handle(self, event: Any) -> None:
        number, headers = event.stream_id, CIMultiDict[str](event.headers)
        method, target, _ = (headers.pop(name, "") for name in (":method", ":path", ":scheme"))
        headers.setdefault("host", headers.pop(":authority", ""))
        body = b"" if event.stream_ended else self._body(number)
        ending = ErrorCodes.INTERNAL_ERROR
        with suppress(H2Error, ConnectionError):
            try:
                incoming = self._relay.addressed(self._origin, method, target, headers, body)
                reply = await self._relay.reply_to(incoming)
            except Problem as problem:
                reply = problem.reply
            begin, write = partial(self._begin, number, reply), partial(self._write, number)
            if await self._relay.pass_back(reply, begin, write):
                self._h2.end_stream(number)
                ending = ErrorCodes.NO_ERROR  # for a program that is still sending its body
        with suppress(H2Error):  # the stream has ended in both directions
            self._h2.reset_stream(number, ending)
        self._flush()

    async def _body(self, number: int) -> AsyncIterator[bytes]:
        queue = self._requests[number].body
        while event := await queue.get():
            yield event.data
            if not event.stream_ended:
                with suppress(H2Error, KeyError):  # the reply has ended the stream
                    self._h2.increment_flow_control_window(event.flow_controlled_length, number)
                self._flush()

    async def _begin(self, number: int, reply: Relayed) -> None:
        self._h2.send_headers(number, [(":status", str(reply.status)), *reply.headers.items()])
        if not isinstance(reply.body, bytes):
            self._flush()

    async def _write(self, number: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            room = min(self._h2.local_flow_control_window(number), self._h2.max_outbound_frame_size)
            if room > 0:
                self._h2.send_data(number, bytes(rest[:room]))
                rest = rest[room:]
            else:
                self._flush()
                self._window_changed.clear()
                await self._window_changed.wait()
        self._flush()

    def _flush(self) -> None:
        if (data := self._h2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)
