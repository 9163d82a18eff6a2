"""Transactions, with what SQLite and PostgreSQL do differently left open.

A transaction takes all its locks first, in order, and writes only what they cover, so none can
deadlock. It costs two round trips: one locks and reads, the other writes and commits.
"""

import atexit
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json

from loopbound.stores.ledger import StoreError
from loopbound.stores.sql.claims import ThisProcess
from loopbound.stores.sql.pool import Pool
from loopbound.stores.sql.schema import MIGRATIONS
from loopbound.values.forks import ForkAware

TIMEOUT = 4.0
"""How long a store may show no progress. One that is only slow, or has a long queue, is waited for."""
MIGRATION_TIMEOUT = 600.0
"""A migration reads whole tables, however large they have grown."""
PAGE = 5_000
"""Long lists are read in pages of this many rows."""
LOCKS = 1024
"""Names share this many locks, which bounds what one transaction asks of PostgreSQL's lock table."""

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]
Statement = tuple[Any, ...]
"""SQL, then its parameters. In the SQL, `{in}` tests membership of an `array`."""


def array(items: Iterable[str]) -> str:
    """JSON with no escapes beyond ASCII, which a PostgreSQL database encoded as SQL_ASCII would refuse."""
    return to_json(list(items)).decode()


def digest(*parts: str | None) -> str:
    """For look-up: short enough for an index, and different for different text."""
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def locks_of(names: Iterable[str]) -> frozenset[int]:
    return frozenset([zlib.crc32(name.encode(errors="replace")) % LOCKS for name in names])


class Fault(Exception):
    """The driver failed. `lost` says that the connection was found closed."""

    def __init__(self, cause: str, lost: bool = False) -> None:
        super().__init__(cause)
        self.lost = lost


class Connection(Protocol):
    def exchange(self, statements: Sequence[Statement], deadline: float) -> list[Rows]:
        """Run statements in order, in one round trip. Raises `Fault`."""

    def close(self) -> None: ...


class Transaction:
    now: float
    """The store's clock, known after the first read."""

    def __init__(
        self, db: "Database", connection: Connection, locks: frozenset[int] | None, deadline: float
    ) -> None:
        self._db, self._connection, self._deadline = db, connection, deadline
        self._opening = [*(() if locks is None else db.begin(locks)), db.clock()]
        self._writes: list[Statement] = []
        self.committing = False

    def read(self, *statements: Statement) -> list[Rows]:
        opening, self._opening = self._opening, []
        results = self._exchange([*opening, *statements])
        if opening:
            [(self.now, version)] = results[len(opening) - 1]
            self._db.check_version(version)
        return results[len(opening) :]

    def write(self, *statement: Any) -> None:
        """Queue a statement to go with the commit."""
        self._writes.append(statement)

    def commit(self) -> None:
        if self._opening:
            self.read()  # find a stale connection while trying again is still safe
        self.committing = True
        self._exchange([*self._writes, ("COMMIT",)])
        self._db.is_failing = False

    def _exchange(self, statements: Sequence[Statement]) -> list[Rows]:
        results = self._connection.exchange(statements, self._deadline)
        self._deadline = time.monotonic() + TIMEOUT
        self._db.note_progress()
        return results


class Database(ForkAware, ABC):
    def __init__(self, name: str, place: str, connections: int) -> None:
        self.name, self.address = name, digest(place)
        self._connections = connections
        self._pool: Pool[Connection] = Pool(connections)
        self.own = ThisProcess()
        self._progressed = 0.0
        self.is_failing = False
        """Nothing has been committed since the last fault. A locked store can still answer reads."""
        self.watch_forks()
        atexit.register(self.close)

    def exists(self) -> bool:
        return True

    @abstractmethod
    def connect(self, create: bool, deadline: float) -> Connection: ...

    @abstractmethod
    def has_schema(self, connection: Connection, deadline: float) -> bool: ...

    def configure(self, connection: Connection, deadline: float) -> None:
        """Called once the database is known to be ours, or empty."""

    @abstractmethod
    def begin(self, locks: frozenset[int]) -> list[Statement]: ...

    def allow(self, seconds: float) -> list[Statement]:
        """Lets each later statement of this transaction read whole tables, and take so long."""
        return []

    @abstractmethod
    def clock(self) -> Statement:
        """Selects the time and the schema's version."""

    @abstractmethod
    def busy(self) -> str:
        """Why no connection came free."""

    def transact(
        self, work: Callable[[Transaction], T], locks: frozenset[int] | None = None, create: bool = True
    ) -> T:
        """Run `work` atomically under `locks`. With None it only reads."""
        began, pool = time.monotonic(), self._pool

        def give_up_at() -> float:
            return max(began, self._progressed) + TIMEOUT

        if not pool.enter(give_up_at):
            raise self.error(self.busy())
        deadline = give_up_at()
        try:
            while True:
                pooled, tx = pool.take(), None
                try:
                    connection, deadline = (pooled, deadline) if pooled else self._open(create, deadline)
                    try:
                        tx = Transaction(self, connection, locks, deadline)
                        result = work(tx)
                        if locks is not None:
                            tx.commit()
                    except BaseException:
                        connection.close()  # which rolls back
                        raise
                    pool.idle.append(connection)
                    return result
                except Fault as fault:
                    self.close()  # the others are likely to be as stale
                    # A commit that went unanswered may have been applied, so it is never sent again.
                    if not (fault.lost and pooled and tx and not tx.committing):
                        cause, self.is_failing = str(fault), True
                        break
        finally:
            pool.leave()
        raise self.error(cause)  # out here it has no context, which could quote a password

    def note_progress(self) -> None:
        if not self.is_failing:
            self._progressed = time.monotonic()

    def read(self, *statements: Statement) -> list[Rows]:
        """Read a store that must exist already."""
        return self.transact(lambda tx: tx.read(*statements), create=False)

    def _open(self, create: bool, deadline: float) -> tuple[Connection, float]:
        """Also returns the deadline, which starts again after a migration."""
        connection = self.connect(create, deadline)
        try:
            version = self._version(connection, deadline)
            if not version and not create:
                raise self.missing()
            self.configure(connection, deadline)
            if version < len(MIGRATIONS):
                connection.exchange(self.begin(frozenset([LOCKS])), deadline)
                due = MIGRATIONS[self._version(connection, deadline) :]
                changes: list[Statement] = [(sql,) for migration in due for sql in migration]
                stamp = "UPDATE loopbound_schema SET version = ?", len(MIGRATIONS)
                patient = [*self.allow(MIGRATION_TIMEOUT), *changes, stamp, ("COMMIT",)]
                connection.exchange(patient, deadline + MIGRATION_TIMEOUT)
                deadline = time.monotonic() + TIMEOUT
        except BaseException:
            connection.close()
            raise
        return connection, deadline

    def _version(self, connection: Connection, deadline: float) -> int:
        if not self.has_schema(connection, deadline):
            return 0
        [[(version,)]] = connection.exchange([("SELECT max(version) FROM loopbound_schema",)], deadline)
        return self.check_version(version)

    def check_version(self, version: object) -> int:
        if not isinstance(version, int):
            raise self.error("its table loopbound_schema has no version")
        if version > len(MIGRATIONS):
            raise self.error(
                f"it was written by a newer release (schema {version}; this one knows {len(MIGRATIONS)}). "
                "Upgrade loopbound"
            )
        return version

    def error(self, cause: str) -> StoreError:
        return StoreError(f"Cannot use the {self.name}: {cause.rstrip('.')}.")

    def missing(self) -> StoreError:
        return StoreError(f"The {self.name} does not exist. The first run that uses it creates it.")

    def after_fork(self, child: bool) -> None:
        if child:
            self._pool, self.own = Pool(self._connections), ThisProcess(lives=self.own.lives)

    def close(self) -> None:
        while connection := self._pool.take():
            connection.close()
