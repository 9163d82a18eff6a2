"""The ledger of a URL that names no store."""

from functools import cache
from typing import Any, NoReturn

from loopbound.stores.ledger import Ledger, StoreError


class _Unusable(Ledger):
    durable = True

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def _fail(self, *args: Any, **options: Any) -> NoReturn:
        raise StoreError(self._cause)

    open_run = hold = settle = revise = balances = adjust = poll = close_run = get = update = _fail


@cache
def unusable(cause: str) -> Ledger:
    """One for each cause, because each ledger in use has a thread."""
    return _Unusable(cause)
