"""A program behind a gateway may use loopbound itself, so that two runs in two processes see each call.

A shared account that both name must be charged once. The program's run does that, under the lower of the two
limits: it learns the gateway's from a variable, and says in a header which accounts it is charging.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.state.accounts import RunAccount
from loopbound.state.run import RunState
from loopbound.values.amounts import Limits

VARIABLE = "LOOPBOUND_OUTER_CAPS"
HEADER = "x-loopbound-charged"


def listed(accounts: Sequence[RunAccount]) -> str:
    """The limits of the shared accounts, for the variable or the header. Empty if there is none."""
    limits = {_name(each): each.account.limits for each in accounts if _is_shared(each)}
    return json.dumps(limits) if limits else ""


class GatewayCaps(Plugin):
    """In the program: lower its shared accounts to the gateway's limits."""

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return bool(run.caps) and VARIABLE in os.environ

    def for_model(self, call: Call) -> Hooks[Call]:
        return _UnderOuterLimits(call)

    for_tool = for_model


class _UnderOuterLimits(Hooks[Call]):
    def before(self) -> None:
        text = os.environ.get(VARIABLE, "")
        self.call.accounts = [
            each.changed(limits=each.account.limits.lower(_limits_in(text, each) or Limits()))
            for each in self.call.accounts
        ]


class NotChargedTwice(Hooks[Call]):
    """In the gateway: leave out the accounts that the program's header lists."""

    def __init__(self, call: Call, header: str) -> None:
        self.call, self._header = call, header

    def before(self) -> None:
        self.call.accounts = _not_yet_charged(self.call.accounts, self._header)


def _not_yet_charged(accounts: Sequence[RunAccount], header: str) -> list[RunAccount]:
    """An account is left out only if the program's limits on it are the lower."""
    return [
        each
        for each in accounts
        if not ((theirs := _limits_in(header, each)) and theirs.lower(each.account.limits) == theirs)
    ]


def _limits_in(text: str, each: RunAccount) -> Limits | None:
    """The other run's limits on this account, if it lists it."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if _is_shared(each):
            return Limits._make(n if n is None else int(n) for n in json.loads(text)[_name(each)])
    return None


def _is_shared(each: RunAccount) -> bool:
    return each.account.run_id is None and each.account.mode != "warn" and each.run.store.durable


def _name(each: RunAccount) -> str:
    """The same in every process that has this account in this store."""
    return hashlib.sha256(
        ascii((each.run.store.address, each.account.key, each.account.period)).encode()
    ).hexdigest()
