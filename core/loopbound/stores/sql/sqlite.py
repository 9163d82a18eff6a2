"""SQLite: one file in WAL mode, for the processes of one machine."""

import logging
import os
import random
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from loopbound.stores.ledger import StoreError
from loopbound.stores.sql.database import TIMEOUT, Connection, Database, Fault, Rows, Statement

_LOCKED = f"the database stayed locked for {TIMEOUT:g} s"
_CHOOSE = "To choose another store, set store= or $LOOPBOUND_STORE"
_MACROS = {
    "in": "IN (SELECT value FROM json_each(?))",
    "clustered": "WITHOUT ROWID",
    "amount": [f"json_extract(s.amounts, '$[{index}]')" for index in range(6)],
    "day": "CAST(s.started / 86400 AS INTEGER)",
}
_jitter = random.SystemRandom()  # the application's seeded generator is not ours to advance


@cache
def _dialect(sql: str) -> str:
    return sql.format_map(_MACROS)


class _Connection:
    def __init__(self, uri: str, note_progress: Callable[[], None]) -> None:
        self._db = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        self._note_progress = note_progress

    def exchange(self, statements: Sequence[Statement], deadline: float) -> list[Rows]:
        results: list[Rows] = []
        version = None
        while len(results) < len(statements):
            statement = statements[len(results)]
            try:
                results.append(self._db.execute(_dialect(statement[0]), statement[1:]).fetchall())
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    raise Fault(str(error)) from None
                before, version = version, self._data_version() or version
                if before not in (None, version):  # other processes are taking turns, so it is not stuck
                    deadline = time.monotonic() + TIMEOUT
                    self._note_progress()
                elif time.monotonic() > deadline:
                    raise Fault(_LOCKED) from None
                # SQLite's own handler backs off to 100 ms, so whoever has waited longest is served last.
                time.sleep(_jitter.uniform(0.001, 0.008))
            else:
                self._note_progress()  # beside busy threads, each statement waits its turn for the GIL
        return results

    def _data_version(self) -> object:
        """Changes when another connection commits."""
        try:
            return self._db.execute("PRAGMA data_version").fetchall()
        except sqlite3.Error:
            return None

    def close(self) -> None:
        self._db.close()


class Sqlite(Database):
    def __init__(self, path: str) -> None:
        if path in ("", ":memory:") or "?" in path or "\0" in path:
            raise StoreError('A SQLite URL is "sqlite:///" and the path of a file, with no options.')
        try:
            self._path = Path(os.path.abspath(path))
        except OSError:
            raise StoreError("The SQLite store is under the working directory, which is gone.") from None
        super().__init__(f"SQLite store at {self._path}", os.path.realpath(self._path), connections=1)

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def connect(self, create: bool, deadline: float) -> Connection:
        if not create and not self.exists():
            raise self.missing()
        try:
            return _Connection(f"{self._path.as_uri()}?mode={'rwc' if create else 'rw'}", self.note_progress)
        except sqlite3.Error as error:
            raise Fault(
                str(error) if os.path.isdir(self._path.parent) else "its directory does not exist"
            ) from None

    def has_schema(self, connection: Connection, deadline: float) -> bool:
        [rows] = connection.exchange([("SELECT name FROM sqlite_master",)], deadline)
        if rows and ("loopbound_schema",) not in rows:
            raise self.error("it is another program's database. Give loopbound a file of its own")
        if not rows and os.path.getsize(self._path) == 1:  # SQLite takes a file of one byte for empty
            raise self.error("file is not a database")
        return bool(rows)

    def configure(self, connection: Connection, deadline: float) -> None:
        settings = "journal_mode = WAL", "synchronous = FULL", "cache_size = -16000", "secure_delete = FAST"
        connection.exchange([(f"PRAGMA {setting}",) for setting in settings], deadline)

    def begin(self, locks: frozenset[int]) -> list[Statement]:
        return [("BEGIN IMMEDIATE",)]

    def clock(self) -> Statement:
        return "SELECT ?, max(version) FROM loopbound_schema", time.time()

    def busy(self) -> str:
        return _LOCKED

    def before_fork(self) -> None:
        # A child that inherits an open connection believes that it holds the file's locks, and does not.
        self._pool.enter(None)
        self.close()

    def after_fork(self, child: bool) -> None:
        super().after_fork(child)
        if not child:
            self._pool.leave()


class DefaultFile(Sqlite):
    """The store of shared caps when none is named. It makes its directory, which git is told to ignore."""

    _is_announced = False

    def connect(self, create: bool, deadline: float) -> Connection:
        if create and not self._is_announced:
            self._is_announced = True
            text = "Shared caps are kept in %s, for the processes that start in this directory. %s."
            logging.getLogger("loopbound").warning(text, self._path, _CHOOSE)
        try:
            if create and not self._path.parent.is_dir():
                self._path.parent.mkdir(exist_ok=True)
                self._path.with_name(".gitignore").write_text("*\n")
        except OSError as error:
            raise Fault(f"its directory cannot be made ({error.strerror})") from None
        return super().connect(create, deadline)

    def error(self, cause: str) -> StoreError:
        return super().error(f"{cause.rstrip('.')}. {_CHOOSE}")
