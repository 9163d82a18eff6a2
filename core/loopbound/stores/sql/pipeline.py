"""One PostgreSQL connection, driven through psycopg's libpq layer.

psycopg's cursors wait for a server that has stopped answering for as long as its socket stays
open. Here every wait has a deadline, and a batch of statements is one round trip.

Behind a pooler in transaction mode, the server's session belongs to other clients between two
transactions. So nothing is left in it: no setting, no lock, and no prepared statement.
"""

import itertools
import re
import selectors
import time
from collections.abc import Sequence
from functools import cache

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from loopbound.stores.sql.database import TIMEOUT, Fault, Rows, Statement

_MACROS = {
    "in": "= ANY (ARRAY(SELECT json_array_elements_text(?::json)))",
    "clustered": "",
    "amount": [f"(s.amounts::json ->> {index})::numeric" for index in range(6)],
    "day": "floor(s.started / 86400)",
}
_SETTINGS = {
    "lock_timeout": f"{TIMEOUT - 0.5}s",
    "statement_timeout": f"{TIMEOUT}s",
    # A client that freezes or is cut off must not keep a tenant's lock.
    "idle_in_transaction_session_timeout": f"{TIMEOUT - 1}s",
    "extra_float_digits": "3",
    # Every statement is written for an index. Planning it once, without regard to statistics
    # from when the tables were empty, keeps its cost the same as they grow.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
_OPENING: list[Statement] = [
    # What is read after a lock is taken must include what its last holder wrote.
    ("BEGIN ISOLATION LEVEL READ COMMITTED",),
    (
        "SELECT FROM concat("
        + ", ".join(f"set_config('{k}', '{v}', true)" for k, v in _SETTINGS.items())
        + ")",
    ),
]
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # neither has a descriptor to leak


@cache
def _dialect(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql.format_map(_MACROS)).encode()


class Pipeline:
    def __init__(self, url: str) -> None:
        try:
            options = {"connect_timeout": 3, **conninfo_to_dict(url)}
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
        self._own_session: bool | None = None
        self._socket = self._pq.socket
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def exchange(self, statements: Sequence[Statement], deadline: float) -> list[Rows]:
        if self._own_session is None:  # a pooler greets its clients with a made-up process id
            [[(pid,)]] = self._run([("SELECT pg_backend_pid()",)], deadline)
            self._own_session = pid == self._pq.backend_pid
            if self._own_session and not self._pq.parameter_status(b"application_name"):
                self._run([("SET application_name = loopbound",)], deadline)
        if self._pq.transaction_status == TransactionStatus.INTRANS:
            return self._run(statements, deadline)
        if statements[0] == ("BEGIN",):
            return self._run([*_OPENING, *statements[1:]], deadline)[1:]
        return self._run([*_OPENING, *statements, ("COMMIT",)], deadline)[2:-1]

    def _run(self, statements: Sequence[Statement], deadline: float) -> list[Rows]:
        try:
            wanted = self._send(statements, deadline)
            results = self._receive(deadline)
        except psycopg.Error as error:
            raise Fault(str(error), lost=True) from None
        return [self._rows(result) for result in itertools.compress(results, wanted)]

    def _send(self, statements: Sequence[Statement], deadline: float) -> list[bool]:
        pq, wanted = self._pq, []
        for sql, *values in statements:
            texts = [None if value is None else str(value).encode() for value in values]
            if not self._own_session:
                pq.send_query_params(_dialect(sql), texts)
            else:
                if (name := self._prepared.get(sql)) is None:
                    name = self._prepared[sql] = b"loopbound%d" % len(self._prepared)
                    pq.send_prepare(name, _dialect(sql))
                    wanted.append(False)
                pq.send_query_prepared(name, texts)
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
        if not (result.ntuples and result.nfields):
            return ()
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._owner.close()
