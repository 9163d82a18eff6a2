"""One tool call's dealings with a breaker that all runs on the store share."""

from collections.abc import Callable
from datetime import UTC, datetime

from loopbound.calls.actions import store_failed
from loopbound.features.breaker import Circuit
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState
from loopbound.stores.ledger import StoreError
from loopbound.values.outcome import Stop
from loopbound.values.tools import Breaker


class CircuitPass:
    def __init__(self, run: RunState, breaker: Breaker, tool: str) -> None:
        self.run, self._breaker, self._tool = run, breaker, tool
        self.key = f"breaker:{breaker.name or tool}"
        self._probe = False

    def enter(self) -> Routine[Stop | None]:
        """The stop for an open breaker. Once the cooldown is over, one caller gets through."""
        breaker, stop = self._breaker, None

        def change(circuit: Circuit, now: float) -> Circuit:
            nonlocal stop
            is_open = not circuit.is_closed(breaker)
            self._probe, stop = is_open and now >= circuit.open_until, None
            if is_open and not self._probe:
                detail = f'Tool "{self._tool}" is unavailable after {circuit.failures} failures in a row. '
                detail += f"It can be tried again within {circuit.open_until - now:.0f} s."
                stop = Stop(
                    bound="breaker",
                    limit=breaker.failures,
                    used=circuit.failures,
                    detail=detail,
                    resets_at=datetime.fromtimestamp(circuit.open_until, UTC),
                )
            return circuit.probing(breaker, now) if self._probe else circuit

        yield from self._update(change)
        return stop

    def leave(self, failed: bool | None) -> Routine[None]:
        """`failed` is None for a call that says nothing about the tool."""
        if failed is not None or self._probe:
            yield from self._update(lambda circuit, now: circuit.after(failed, self._breaker, now))

    def _update(self, change: Callable[[Circuit, float], Circuit]) -> Routine[None]:
        run, ledger = self.run, self.run.ledger
        try:
            while True:
                old, now = yield in_store(run, ledger.get, self.key)
                new = change(Circuit.load(old), now).dump()
                if new == old or (yield in_store(run, ledger.compare_and_set, self.key, old, new)):
                    return
        except StoreError as error:
            store_failed(self.run, error)
