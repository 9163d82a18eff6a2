"""A connection on loopback between a child and the process that opened its run."""

import hmac  # noqa: F401 (a challenge imports it, and a fork in the middle of that would hang the child)
import pickle
import socket
import threading
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from loopbound.carrying.processes.messages import Request, Response, Ticket
from loopbound.stores.ledger import RunGone

LOOPBACK = "127.0.0.1"
BROKEN = (EOFError, OSError, AuthenticationError)


def connection_on(sock: socket.socket) -> Connection:
    sock.settimeout(None)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(sock.detach())


class Line:
    """The child's end. If it closes, the other process charges the holds that were taken through it."""

    def __init__(self, ticket: Ticket) -> None:
        self._ticket, self.lock = ticket, threading.RLock()
        self._connection: Connection | None = None

    def exchange(self, request: Request) -> Response:
        message = pickle.dumps(request)
        try:
            if not self._connection:
                with socket.socket() as sock:
                    sock.connect((LOOPBACK, self._ticket.port))
                    self._connection = connection_on(sock)
                answer_challenge(self._connection, self._ticket.secret)
                deliver_challenge(self._connection, self._ticket.secret)
            self._connection.send_bytes(message)
            response: Response = self._connection.recv()
        except BaseException as error:  # after Ctrl-C too, or the next request would get this one's response
            self.close()
            if isinstance(error, BROKEN):
                raise RunGone("The process that opened the run cannot be reached.") from None
            raise
        return response

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
