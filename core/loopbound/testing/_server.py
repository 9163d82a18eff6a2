"""HTTP on loopback, with the faults of delivery: delays, drips and dropped connections."""

import math
import socket
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from ._output import split
from ._values import Reply

BACKLOG = 1024
DRIP_PIECES = 10


class Incoming(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    raw: bytes


class Outgoing(NamedTuple):
    """`body` is JSON as bytes, or the events of a stream; `reply` says how to deliver it."""

    body: bytes | Iterator[bytes]
    reply: Reply = Reply()
    headers: dict[str, str] = {}


# What `respond` puts on the stack ends just before the last bytes leave, or when the client does.
Respond = Callable[[Incoming, ExitStack], Outgoing]
# Takes a connection that asks to become a WebSocket, and a function with which to wait.
ServeSocket = Callable[[socket.socket, Incoming, Respond, Callable[[float], None]], None]


class Server:
    """One daemon thread for each connection; closing waits for none of them."""

    def __init__(self, respond: Respond, serve_socket: ServeSocket) -> None:
        self.respond, self.serve_socket = respond, serve_socket
        self.closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, name="scripted-provider", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self.closed.set()
        with socket.socket() as knock:  # closing a listener does not wake accept() on every system
            knock.connect_ex(("127.0.0.1", self.port))
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self.closed.is_set():
            with suppress(ConnectionError):
                connection, address = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(
                    target=self._serve, args=(connection, address), name="scripted-provider", daemon=True
                ).start()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        with connection, suppress(OSError):
            _Handler(connection, address, self)
        self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, address: Any, owner: Server) -> None:
        self._owner = owner
        super().__init__(connection, address, owner)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing."""

    def do_POST(self) -> None:
        try:
            raw = self._read_body()
        except ValueError:
            self.send_error(400, "The body's length is not a number")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        if headers.get("upgrade", "").lower() == "websocket":
            self.close_connection = True
            opening = Incoming(self.command, self.path, headers, raw)
            self._owner.serve_socket(self.connection, opening, self._owner.respond, self._wait)
            return
        with ExitStack() as in_flight:
            outgoing = self._owner.respond(Incoming(self.command, self.path, headers, raw), in_flight)
            last = self._send_all_but_last(*outgoing)
        self.wfile.write(last)

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_POST

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self._read(int(self.headers.get("content-length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self._read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(max(size, 0))
        if len(data) < size:
            raise ConnectionAbortedError
        return data

    def _send_all_but_last(
        self, body: bytes | Iterator[bytes], reply: Reply, headers: dict[str, str]
    ) -> bytes:
        self._wait(reply.delay)
        if reply.drop == "before":
            raise ConnectionAbortedError
        pieces, framing = _frame(body, reply)
        self.send_response(reply.status)
        for name, value in (
            framing | headers | {name.lower(): value for name, value in reply.headers.items()}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return b""
        if reply.drop == "mid":
            pieces = list(pieces)
            del pieces[len(pieces) // 2 :]
        held = None
        for piece in pieces:
            if held is not None:
                self.wfile.write(held)
                self._wait(reply.drip)
            held = piece
        if reply.drop == "mid":
            self.close_connection = True
        elif "transfer-encoding" in framing:
            return (held or b"") + b"0\r\n\r\n"
        return held or b""

    def _wait(self, seconds: float) -> None:
        """Sleep, unless the client leaves or the server closes."""
        if not seconds:
            return
        timeout = None if seconds == math.inf else seconds
        self.connection.settimeout(timeout)
        with suppress(TimeoutError):
            if not self.connection.recv(1, socket.MSG_PEEK) or self._owner.closed.wait(timeout):
                raise ConnectionAbortedError
        self.connection.settimeout(None)


def _frame(body: bytes | Iterator[bytes], reply: Reply) -> tuple[Iterable[bytes], dict[str, str]]:
    """The pieces to write, and the headers that describe them."""
    headers = {"content-encoding": "gzip"} if reply.gzip else {}
    if isinstance(body, bytes):
        body = b"".join(_gzip([body])) if reply.gzip else body
        count = max(2, reply.chunks or DRIP_PIECES) if reply.drip or reply.drop else 1
        return split(body, count), headers | {
            "content-type": "application/json",
            "content-length": str(len(body)),
        }
    chunks = (
        b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (_gzip(body) if reply.gzip else body) if piece
    )
    return chunks, headers | {"transfer-encoding": "chunked"}


def _gzip(pieces: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=31)
    for piece in pieces:
        yield compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)
    yield compressor.flush()
