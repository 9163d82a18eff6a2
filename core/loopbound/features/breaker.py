"""A tool's circuit breaker, which all runs on the store share: closed, open, then one probe."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from loopbound.calls.actions import store_failed, warn_instead
from loopbound.calls.grants import use_answer
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall, explain
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord, StoreError
from loopbound.values.outcome import Stop
from loopbound.values.tools import Breaker

PROBE_SECONDS = 60
"""How long a probe that never reports keeps other callers out, unless the cooldown is longer."""


class Circuit(NamedTuple):
    failures: int = 0
    open_until: float = 0

    @staticmethod
    def load(text: str | None) -> "Circuit":
        return Circuit(*json.loads(text)) if text else Circuit()

    def dump(self) -> str | None:
        return json.dumps(self) if self.failures else None

    def is_closed(self, breaker: Breaker) -> bool:
        return self.failures < breaker.failures

    def probing(self, breaker: Breaker, now: float) -> "Circuit":
        return Circuit(self.failures, now + max(breaker.cooldown, PROBE_SECONDS))

    def after(self, failed: bool | None, breaker: Breaker, now: float) -> "Circuit":
        """The state after a call. `failed` is None for a probe that told nothing."""
        if failed is None:
            return Circuit(self.failures, now)
        return Circuit(self.failures + 1, now + breaker.cooldown) if failed else Circuit()


class Breakers(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return any(rule.breaker for rule in run.budget.tools.values())

    def for_tool(self, call: ToolCall) -> Hooks[ToolCall] | None:
        rules = zip(call.run.chain, call.rules, strict=True)
        return next((_Pass(call, run, rule.breaker) for run, rule in rules if rule.breaker), None)


class _Pass(Hooks[ToolCall]):
    _is_probe = False

    def __init__(self, call: ToolCall, run: RunState, breaker: Breaker) -> None:
        self.call, self._run, self._breaker = call, run, breaker
        self._key = f"breaker:{breaker.name or call.name}"

    def on_hold(self) -> Routine[None]:
        call, run = self.call, self._run
        if call.skipped or self._is_probe or not (stop := (yield from self._enter())):
            return
        if run.bounds.action("breaker") == "warn":
            warn_instead(run, stop)
            if run.bounds.is_chosen("breaker"):
                call.skipped = explain(call.name, stop)
        elif not (yield from use_answer(call, run, self._key)):
            yield from call.hold.close(None) or ()
            raise Breach(run, stop, self._key)

    def after(self, record: CallRecord | None) -> Routine[None]:
        """A stop or a cancellation says nothing about the tool, but hanging until the deadline does."""
        call, failed = self.call, None
        if call.ending in ("returned", "raised"):
            failed = call.failed
        elif record and call.ending == "cut off" and call.run.least_seconds_left() <= 0:
            failed = True
        if failed is not None or self._is_probe:
            yield from self._update(lambda circuit, now: circuit.after(failed, self._breaker, now))

    def _enter(self) -> Routine[Stop | None]:
        """The stop for an open breaker. Once the cooldown is over, one caller gets through."""
        breaker, stop = self._breaker, None

        def change(circuit: Circuit, now: float) -> Circuit:
            nonlocal stop
            is_open = not circuit.is_closed(breaker)
            self._is_probe, stop = is_open and now >= circuit.open_until, None
            if is_open and not self._is_probe:
                detail = (
                    f'Tool "{self.call.name}" is unavailable after {circuit.failures} failures in a row. '
                )
                detail += f"It can be tried again within {circuit.open_until - now:.0f} s."
                stop = Stop(
                    bound="breaker",
                    limit=breaker.failures,
                    used=circuit.failures,
                    detail=detail,
                    resets_at=datetime.fromtimestamp(circuit.open_until, UTC),
                )
            return circuit.probing(breaker, now) if self._is_probe else circuit

        yield from self._update(change)
        return stop

    def _update(self, change: Callable[[Circuit, float], Circuit]) -> Routine[None]:
        run, ledger = self._run, self._run.ledger
        try:
            while True:
                old, now = yield in_store(run, ledger.get, self._key)
                new = change(Circuit.load(old), now).dump()
                if new == old or (yield in_store(run, ledger.compare_and_set, self._key, old, new)):
                    return
        except StoreError as error:
            store_failed(run, error)
