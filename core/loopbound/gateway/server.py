"""The gateway's server, on a thread and an event loop of its own."""

import asyncio
import os
import secrets
import socket
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from yarl import URL

from loopbound.features import gateway_caps
from loopbound.gateway.authority import Authority
from loopbound.gateway.connections import Connections
from loopbound.gateway.environment import LOOPBACK, through_proxy
from loopbound.gateway.hosts import Hosts
from loopbound.gateway.options import Options
from loopbound.gateway.proxies import Proxies
from loopbound.gateway.relay import Relay
from loopbound.gateway.routes import Routes, base_urls
from loopbound.gateway.trust import Trust
from loopbound.gateway.upstream import Upstream
from loopbound.state.accounts import accounts_of
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.state.threads import spawn
from loopbound.transports import behind_gateway

_BACKLOG = 1024


class Gateway:
    """It accepts connections from when it is made until it is closed."""

    def __init__(self, run: RunState, options: Options) -> None:
        env, hosts, secret = os.environ, Hosts(options.hosts), secrets.token_hex(24)
        urls, trust, authority = base_urls(env, options.redirect), Trust(env), Authority(hosts.domains)
        proxies = Proxies(trust)
        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=_BACKLOG))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loopbound-")))
            folder.chmod(0o755)  # it holds only certificates, and the program may change its user
            here = URL.build(scheme="http", host=LOOPBACK, port=listener.getsockname()[1])
            address = here.with_user("loopbound").with_password(secret)
            routes = Routes(urls, here.with_path(behind_gateway.PREFIX + secret))
            self._variables = (
                routes.variables
                | through_proxy(str(address), proxies.direct_besides(hosts), env)
                | trust.variables(authority.certificate, folder)
            )
            stack.enter_context(behind_gateway.serving(secret, run))
            self._run, self._closing = run, Future[None]()
            self.relay = Relay(Scope(run), hosts, routes, address, options.reword)
            self._connections = Connections(self.relay, authority, proxies)

            def serve() -> None:
                # Windows' default loop cannot wait for a socket without reading from it.
                with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                    runner.run(self._serve(listener, proxies, trust))

            stack.callback(spawn(serve, "gateway").join, 10)
            self._resources = stack.pop_all()

    def environ(self) -> dict[str, str]:
        env = {**os.environ, **self._variables}
        caps = gateway_caps.listed(accounts_of(self._run).totals)
        return env | {gateway_caps.VARIABLE: caps} if caps else env

    def close(self) -> None:
        """End the calls in flight, and wait until they are settled."""
        self._closing.set_result(None)
        self._resources.close()
        self._connections.name_the_tunnelled()

    async def _serve(self, listener: socket.socket, proxies: Proxies, trust: Trust) -> None:
        self.relay.upstream = Upstream(proxies, trust)
        async with self.relay.upstream.session:
            accepting = asyncio.create_task(self._accept(listener))
            await asyncio.wrap_future(self._closing)
            accepting.cancel()
            self._connections.hang_up()  # which cancels their requests
            await asyncio.sleep(0)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                if not task.cancelling():  # a second cancellation would interrupt its settling
                    task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _accept(self, listener: socket.socket) -> None:
        loop, taking = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:  # the process is out of file descriptors, for now
                await asyncio.sleep(0.1)
                continue
            taking.add(task := asyncio.create_task(self._connections.take(connection)))
            task.add_done_callback(taking.discard)
