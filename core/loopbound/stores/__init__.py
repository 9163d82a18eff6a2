"""Where runs, holds and balances are kept. A URL picks the store."""

from typing import TYPE_CHECKING

from loopbound.stores.ledger import Ledger, StoreError
from loopbound.stores.memory_store import MemoryStore
from loopbound.stores.unusable import unusable

if TYPE_CHECKING:
    from loopbound.stores.sql.store import SqlStore

DEFAULT_PATH = ".loopbound/ledger.db"
DEFAULT_URL = f"sqlite:///{DEFAULT_PATH}"
"""Keeps the shared caps of a program that names no store."""

_LEDGERS: "dict[str, MemoryStore | SqlStore]" = {"memory": MemoryStore()}


def ledger_for(url: str | None) -> Ledger:
    """The ledger for a run. A URL that cannot be read gives one that fails, as a store that is down does."""
    try:
        return backend_for(url)
    except StoreError as error:
        return unusable(str(error))


def backend_for(url: str | None) -> "MemoryStore | SqlStore":
    """This process's one store for a URL. Nothing is opened until it is used."""
    url = "memory" if url is None else url
    if url not in _LEDGERS:
        new = _build(url)
        # A file has one store, however its path is spelled.
        _LEDGERS.setdefault(url, _LEDGERS.setdefault(new.address, new) if url.startswith("sqlite") else new)
    return _LEDGERS[url]


def _build(url: str) -> "SqlStore":
    from loopbound.stores.sql.store import SqlStore

    if url != url.strip():  # a line end from a file of secrets would name another, empty, SQLite file
        raise StoreError("The store's URL starts or ends with a space or a line break.")
    if url.startswith("sqlite:///"):
        from loopbound.stores.sql.sqlite import DefaultFile, Sqlite

        return SqlStore((DefaultFile if url == DEFAULT_URL else Sqlite)(url.removeprefix("sqlite:///")))
    if url.startswith(("postgresql://", "postgres://")):
        from loopbound.stores.sql.postgres import Postgres

        return SqlStore(Postgres(url))
    # The URL is not quoted: in one that cannot be parsed, any part might be the password.
    raise StoreError('The store\'s URL must be "memory", "sqlite:///path" or "postgresql://...".')
