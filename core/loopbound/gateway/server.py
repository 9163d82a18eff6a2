"""The gateway's server, on a thread and an event loop of its own."""

import asyncio
import logging
import os
import socket
import threading
from concurrent.futures import Future

from aiohttp import web

from loopbound.calls.accounts import accounts_of
from loopbound.features import gateway_caps
from loopbound.gateway.environment import LOOPBACK, base_urls, no_proxy_for_loopback
from loopbound.gateway.relay import MAX_BODY, Relay
from loopbound.gateway.routes import Routes
from loopbound.gateway.upstream import new_session
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.state.threads import spawn
from loopbound.transports.behind_gateway import own_paths

_BACKLOG = 1024
_LONGEST_HEADER = 2**16
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)  # aiohttp quotes a faulty request, keys and all


class Gateway:
    def __init__(self, run: RunState) -> None:
        self._run, self._routes = run, Routes(base_urls(os.environ))
        self.relay = Relay(Scope(run), self._routes)
        run.attached(own_paths).append(f"/{self._routes.secret}/")
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closing: Future[None] = Future()

    def start(self) -> None:
        """Once it returns, connections are accepted. A second call does nothing."""
        with self._lock:
            if not self._run.work.close_at_end(self.close):
                raise RuntimeError("The run has ended, so no more calls can spend from it.")
            if not self._thread:
                listener = socket.create_server((LOOPBACK, 0), backlog=_BACKLOG)
                self.relay.port = listener.getsockname()[1]
                self._thread = spawn(lambda: asyncio.run(self._serve(listener)), "gateway")

    def environ(self) -> dict[str, str]:
        env = {**os.environ, **self._routes.variables(self.relay.port), **no_proxy_for_loopback(os.environ)}
        caps = gateway_caps.listed(accounts_of(self._run).totals)
        return env | {gateway_caps.VARIABLE: caps} if caps else env

    def close(self) -> None:
        """End the calls in flight, and wait until they are settled."""
        with self._lock:
            if not self._closing.done():
                self._closing.set_result(None)
        if self._thread:
            self._thread.join(10)

    async def _serve(self, listener: socket.socket) -> None:
        relay, app = self.relay, web.Application(client_max_size=MAX_BODY, logger=_SILENT)
        app.router.add_route("*", "/{path:.*}", relay.handle)
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            shutdown_timeout=0.01,
            access_log=None,
            logger=_SILENT,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        with listener:
            async with new_session() as relay.session:
                await runner.setup()
                await web.SockSite(runner, listener, backlog=_BACKLOG).start()
                await asyncio.wrap_future(self._closing)
                await runner.cleanup()
                await asyncio.gather(*relay.busy, return_exceptions=True)
