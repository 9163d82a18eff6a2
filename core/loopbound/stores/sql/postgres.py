"""PostgreSQL: for processes on many machines."""

import re
import time
from urllib.parse import unquote

from loopbound.stores.ledger import StoreError
from loopbound.stores.sql.database import TIMEOUT, Connection, Database, Fault, Statement
from loopbound.stores.sql.pool import Pool

CONNECTIONS = 8

_HOST = r"(?:\[[\w:.%]+\]|[^@/?:,\[]*)(?::\d*)?"
# Strict, because libpq reads the rest of a password with a bare "@" or "/" as a host, and then quotes it.
_URL = re.compile(rf"\w+://(?:[^@/]*@)?(?P<where>{_HOST}(?:,{_HOST})*(?:/[^@?]*)?)(?:\?[^@]*)?")
_PASSWORDS = re.compile(r"://[^:@/]*:([^@/]+)@|password=([^&]+)")
_LOCK_SPACE = 0x6C6F6F70  # "loop": keeps these advisory locks apart from the application's


class Postgres(Database):
    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if not parts or not url.isprintable() or "=" in parts["where"]:
            raise StoreError(
                "The store's URL is not of the form postgresql://user:password@host:port/database. "
                'Percent-encode any "@" or "/" in the password.'
            )
        self._url = url
        self._inherited: list[Pool[Connection]] = []
        place = _PASSWORDS.sub(lambda found: url[found.start() : found.start(found.lastindex or 0)], url)
        super().__init__(
            f"PostgreSQL store at {parts['where'] or 'the default host'}",
            place,
            CONNECTIONS,
        )

    def connect(self, create: bool, deadline: float) -> Connection:
        late = deadline - time.monotonic() < TIMEOUT / 2  # a hung connect would overrun it by seconds
        try:
            from loopbound.stores.sql.pipeline import Pipeline
        except ImportError:
            raise Fault('psycopg is missing. Install the extra: pip install "loopbound[postgres]"') from None
        if late:
            raise Fault(self.busy())
        return Pipeline(self._url)

    def has_schema(self, connection: Connection, deadline: float) -> bool:
        # Not to_regclass: its cache can miss a table that was made while we waited for the lock.
        sql = "SELECT 1 FROM pg_class WHERE relname = 'loopbound_schema' AND pg_table_is_visible(oid)"
        return bool(connection.exchange([(sql,)], deadline)[0])

    def begin(self, locks: frozenset[int]) -> list[Statement]:
        sql = f"SELECT count(pg_advisory_xact_lock({_LOCK_SPACE}, n)) FROM unnest(?::int[]) n"
        return [("BEGIN",), (sql, "{" + ",".join(map(str, sorted(locks))) + "}")]

    def allow(self, seconds: float) -> list[Statement]:
        return [
            ("SELECT set_config('statement_timeout', ?, true)", f"{seconds}s"),
            ("SET LOCAL enable_seqscan = on",),
        ]

    def clock(self) -> Statement:
        return ("SELECT date_part('epoch', clock_timestamp()), max(version) FROM loopbound_schema",)

    def busy(self) -> str:
        return f"no answer within {TIMEOUT:g} s on any of its {CONNECTIONS} connections"

    def error(self, cause: str) -> StoreError:
        for match in _PASSWORDS.finditer(self._url):
            password = match[1] or match[2]
            for form in (password, unquote(password)):
                cause = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", cause)
        return super().error(" ".join(cause.split()))

    def after_fork(self, child: bool) -> None:
        if child:  # closing the parent's connections would end its sessions
            self._inherited.append(self._pool)
        super().after_fork(child)
