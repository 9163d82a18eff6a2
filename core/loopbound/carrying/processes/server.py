"""In the process that opened a run: listen for its mirrors. One port on loopback serves all runs."""

import itertools
import os
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from weakref import WeakValueDictionary

from loopbound.carrying.processes.answers import Child
from loopbound.carrying.processes.line import BROKEN, LOOPBACK, connection_on
from loopbound.carrying.processes.messages import Request, Response, Ticket
from loopbound.state.run import RunState
from loopbound.state.threads import spawn
from loopbound.stores.ledger import RunGone
from loopbound.values.forks import in_child

_GONE = Response(None, RunGone("The run that started this process is gone."), [], [])


class _Server:
    def __init__(self) -> None:
        self._sockets: set[socket.socket | Connection] = set()
        self.reset()

    def reset(self) -> None:
        for each in self._sockets:  # a forked child that kept these would hide its parent's end from others
            each.close()
        self._sockets, self._lock, self._port = set(), threading.Lock(), 0
        self._secret, self._keys = os.urandom(32), itertools.count()
        self._runs: WeakValueDictionary[int, RunState] = WeakValueDictionary()

    def ticket_for(self, run: RunState) -> Ticket:
        """It is good for as long as something else keeps the run alive."""
        listener = None
        with self._lock:
            if not self._port:
                self._sockets.add(listener := socket.create_server((LOOPBACK, 0), backlog=1024))
                self._port = listener.getsockname()[1]
            self._runs[key := next(self._keys)] = run
        if listener:
            spawn(partial(self._accept, listener), "children")
        return Ticket(self._port, self._secret, key)

    def _accept(self, listener: socket.socket) -> None:
        listener.settimeout(None)
        while True:
            try:
                spawn(partial(self._serve, connection_on(listener.accept()[0])), "child")
            except OSError:  # such as too many open files. The child waits in the backlog.
                time.sleep(0.1)

    def _serve(self, connection: Connection) -> None:
        child = Child()
        self._sockets.add(connection)
        with connection, suppress(*BROKEN):
            deliver_challenge(connection, self._secret)  # nothing is unpickled before this
            answer_challenge(connection, self._secret)
            while True:
                connection.send(self._answer(child, connection.recv()))
        self._sockets.discard(connection)
        child.ended()

    def _answer(self, child: Child, request: Request) -> Response:
        return child.answer(run, request) if (run := self._runs.get(request.key)) else _GONE


server = _Server()
in_child(server.reset)
