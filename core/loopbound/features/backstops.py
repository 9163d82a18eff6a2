"""Calls in flight can pass the defaults for tokens and money. The outcome then says so."""

from typing import Any

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.state import events
from loopbound.state.breach import share
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord


def _backstops(run: RunState) -> list[str]:
    return [
        field
        for field in ("tokens", "usd")
        if field in run.bounds.base and run.bounds.mode(field) == "backstop"
    ]


class Backstops(Plugin):
    def __init__(self, run: RunState) -> None:
        self.run, self.fields = run, _backstops(run)

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return bool(_backstops(run))

    def for_model(self, call: Call) -> Hooks[Any]:
        return _Check(call, self)

    for_tool = for_model


class _Check(Hooks[Call]):
    def __init__(self, call: Call, plugin: Backstops) -> None:
        self.call, self._plugin = call, plugin

    def after(self, record: CallRecord | None) -> None:
        run = self._plugin.run
        for field in self._plugin.fields:
            used = getattr(run.tally.spent, field) - getattr(run.tally.padding, field)
            if used > (limit := run.bounds.limit[field]):
                text = f"The run passed a default bound, with {share(field, used, limit)}. "
                text += f"Set Budget({field}=...) for a bound that calls in flight cannot pass."
                events.warn(run, f"hard:default {field}", text, hard=False)
