"""Sort the program's connections: decrypt one to a provider, read plain HTTP, and tunnel the rest."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from yarl import URL

from loopbound.gateway import http1
from loopbound.gateway.authority import Authority
from loopbound.gateway.hosts import serves_grpc
from loopbound.gateway.http2 import Http2
from loopbound.gateway.proxies import Proxies
from loopbound.gateway.relay import CHALLENGE, Relay
from loopbound.gateway.upstream import LONGEST_HEADER
from loopbound.state import events

_CONNECT = re.compile(r"CONNECT ([\w.-]{1,254}|\[[\da-fA-F:.]{2,45}\]):(\d{1,5}) HTTP/", re.ASCII)
_LOGIN = re.compile(r"(?im)^proxy-authorization:(.*)")
_SILENT = "\r\nLoopbound-Silent:"  # from preload.cjs
_END_OF_HEAD = b"\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"
_PLAIN_REQUEST = re.compile(rb"[A-Z]+ /")
_OFFERS_ONLY_HTTP2 = re.compile(rb"\0\x10(\0\x05\0\x03|\0\x0e\0\x0c\x08grpc-exp)\x02h2")  # in a ClientHello
_FIRST_BYTES_SECONDS = 1  # in some protocols the server speaks first
_MOST_NAMED = 50


class Connections:
    def __init__(self, relay: Relay, authority: Authority, proxies: Proxies) -> None:
        self._relay, self._authority, self._proxies = relay, authority, proxies
        self._transports: WeakSet[asyncio.Transport] = WeakSet()
        self._tunnelled: dict[str, None] = {}  # the hosts, in order

    async def take(self, connection: socket.socket) -> None:
        """Serve a connection, or hand it to the protocol that will."""
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if not b"CONNECT ".startswith((await _peek(connection))[:8]):
                await self._serve(connection, None)
            elif origin := await self._open_tunnel(connection):
                await self._look_inside(connection, origin)
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            pass  # the program sees its connection close
        finally:
            connection.close()

    def hang_up(self) -> None:
        for transport in list(self._transports):
            transport.abort()

    def name_the_tunnelled(self) -> None:
        """If no model call was seen at all, one of these hosts may well have had them."""
        if hosts := ", ".join(self._tunnelled):
            more = ", and maybe more" * (len(self._tunnelled) == _MOST_NAMED)
            advice = "If one serves models, name it with run.environ(hosts=...)."
            text = f"Tunnelled without a look: {hosts}{more}. {advice}"
            events.warn(self._relay.scope.run, f"tunnelled:{hosts}", text, hard=self._relay.has_seen_a_call)

    async def _open_tunnel(self, connection: socket.socket) -> URL | None:
        head, send = (
            await _read_head(connection),
            partial(asyncio.get_running_loop().sock_sendall, connection),
        )
        if not ((target := _CONNECT.match(head)) and int(target[2]) < 2**16):
            await send(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            return None
        if not ((login := _LOGIN.search(head)) and self._relay.is_the_program(login[1])):
            fields = "".join(f"{name}: {value}\r\n" for name, value in CHALLENGE.items())
            await send(
                f"HTTP/1.1 407 Proxy Authentication Required\r\n{fields}content-length: 0\r\n\r\n".encode()
            )
            return None
        if _SILENT not in head:
            await send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return URL(f"https://{target[1]}:{target[2]}")

    async def _look_inside(self, connection: socket.socket, origin: URL) -> None:
        host, first = origin.raw_host or "", b""
        is_watched = host in self._relay.hosts
        with suppress(TimeoutError):
            async with asyncio.timeout(None if is_watched else _FIRST_BYTES_SECONDS):
                first = await _peek(connection)
        if _PLAIN_REQUEST.match(first):
            return await self._serve(connection, URL.build(scheme="http", host=host, port=origin.port))
        if is_watched and serves_grpc(host) and _OFFERS_ONLY_HTTP2.search(first):
            text = f"The program's gRPC calls to {host} were not counted. Use the provider's HTTP API."
            events.warn(self._relay.scope.run, f"hard:grpc {host}", text, hard=False)
        elif is_watched and first.startswith(_TLS_HANDSHAKE):
            return await self._serve(connection, origin)
        return await self._tunnel(connection, origin)

    async def _serve(self, connection: socket.socket, origin: URL | None) -> None:
        def choose(is_http2: bool) -> asyncio.Protocol:
            return Http2(self._relay, origin) if origin and is_http2 else http1.protocol(self._relay, origin)

        is_secure = origin and origin.scheme == "https"
        tls = (
            self._authority.context_for((origin.raw_host or "").rstrip(".")) if origin and is_secure else None
        )
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
            partial(_Negotiated, choose), _handed_over(connection), ssl=tls
        )
        self._transports.add(transport)

    async def _tunnel(self, connection: socket.socket, origin: URL) -> None:
        if len(self._tunnelled) < _MOST_NAMED:
            self._tunnelled[origin.raw_host or ""] = None
        from_host, to_host = await self._proxies.connect(origin)
        try:
            from_program, to_program = await asyncio.open_connection(sock=_handed_over(connection))
            try:
                await asyncio.gather(_pipe(from_program, to_host), _pipe(from_host, to_program))
            finally:
                to_program.close()
        finally:
            to_host.close()


class _Negotiated(asyncio.Protocol):
    """Gives way to the protocol that the TLS handshake agreed on."""

    def __init__(self, choose: Callable[[bool], asyncio.Protocol]) -> None:
        self._choose = choose

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        tls = transport.get_extra_info("ssl_object")
        transport.set_protocol(protocol := self._choose(bool(tls) and tls.selected_alpn_protocol() == "h2"))
        protocol.connection_made(transport)


def _handed_over(connection: socket.socket) -> socket.socket:
    """The same connection for a new owner. Closing the old object then does nothing."""
    return socket.socket(fileno=connection.detach())


async def _pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(2**16):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()
    except (OSError, NotImplementedError):  # TLS to a proxy cannot be closed in one direction
        sink.close()


async def _peek(connection: socket.socket) -> bytes:
    """Wait for bytes, and return them without taking them."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    if not (waiting := connection.recv(LONGEST_HEADER, socket.MSG_PEEK)):
        raise EOFError
    return waiting


async def _read_head(connection: socket.socket) -> str:
    """Take a request's line and headers, and not a byte more. Empty if they are too long."""
    head = b""
    while not head.endswith(_END_OF_HEAD) and len(head) <= LONGEST_HEADER:
        before, end, _ = (head + await _peek(connection)).partition(_END_OF_HEAD)
        head += connection.recv(len(before + end) - len(head))
    return head.decode("latin-1") if len(head) <= LONGEST_HEADER else ""
