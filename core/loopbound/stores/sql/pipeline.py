"""One PostgreSQL connection, driven through psycopg's libpq layer.

psycopg's cursors wait for a server that has stopped answering for as long as its socket stays
open. Here every wait has a deadline, and a batch of prepared statements is one round trip.
"""

import itertools
import re
import selectors
import time
from collections.abc import Sequence

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from loopbound.stores.sql.database import TIMEOUT, Fault, Rows, Statement

_MACROS = {"in": "= ANY (ARRAY(SELECT json_array_elements_text(?::json)))", "clustered": ""}
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # neither has a descriptor to leak


def _dialect(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql.format_map(_MACROS)).encode()


class Pipeline:
    def __init__(self, url: str) -> None:
        try:
            options = {"connect_timeout": 3, "application_name": "loopbound", **conninfo_to_dict(url)}
        except (psycopg.Error, ValueError):
            raise Fault("its URL has an unknown option or a bad percent-escape") from None
        try:
            self._owner = psycopg.connect(
                psycopg.conninfo.make_conninfo("", **options), client_encoding="utf8"
            )
        except (psycopg.Error, ValueError) as error:
            raise Fault(str(error)) from None
        self._pq = self._owner.pgconn
        self._pq.enter_pipeline_mode()
        self._loader = Transformer(self._owner)
        self._prepared: dict[str, bytes] = {}
        self._socket = self._pq.socket
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def exchange(self, statements: Sequence[Statement], deadline: float) -> list[Rows]:
        try:
            wanted = self._send(statements, deadline)
            results = self._receive(deadline)
        except psycopg.Error as error:
            raise Fault(str(error), lost=True) from None
        return [self._rows(result) for result in itertools.compress(results, wanted)]

    def _send(self, statements: Sequence[Statement], deadline: float) -> list[bool]:
        pq, wanted = self._pq, []
        for sql, *values in statements:
            if (name := self._prepared.get(sql)) is None:
                name = self._prepared[sql] = b"loopbound%d" % len(self._prepared)
                pq.send_prepare(name, _dialect(sql))
                wanted.append(False)
            pq.send_query_prepared(name, [None if value is None else str(value).encode() for value in values])
            wanted.append(True)
        pq.pipeline_sync()
        while pq.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE, deadline)
        return wanted

    def _receive(self, deadline: float) -> list[PGresult]:
        pq = self._pq
        results: list[PGresult] = []
        ended = False
        while True:
            while pq.is_busy():
                self._wait(selectors.EVENT_READ, deadline)
            result = pq.get_result()
            if result is None:  # one follows each statement's result
                if ended:
                    raise Fault("the server closed the connection", lost=True)
            elif result.status == ExecStatus.PIPELINE_SYNC:
                return results
            elif result.status == ExecStatus.FATAL_ERROR:
                cause = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                lost = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"
                raise Fault(cause.decode(errors="replace"), lost)
            else:
                results.append(result)
            ended = result is None

    def _wait(self, events: int, deadline: float) -> None:
        self._selector.modify(self._socket, events)
        if not self._selector.select(deadline - time.monotonic()):
            raise Fault(f"the server did not answer within {TIMEOUT:g} s")
        self._pq.consume_input()

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return ()
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._owner.close()
