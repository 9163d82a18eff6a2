"""Shadow mode: warn of each bound that a run passes under the action `warn`."""

from typing import Any

from loopbound.calls.actions import warn_instead
from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.state import report
from loopbound.state.breach import used_up
from loopbound.state.run import RunState
from loopbound.values.amounts import Amounts


class Shadow(Plugin):
    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "warn" in run.bounds.actions

    def for_model(self, call: Call) -> Hooks[Any]:
        return _Check(call)

    for_tool = for_model

    def on_end(self) -> None:
        """No next call is left to notice a bound that the last one passed."""
        run = self.run
        for field, used in report.used(run).items():
            if run.bounds.action(field) == "warn" and used > run.bounds.limit[field]:
                warn_instead(run, used_up(run, field, used).stop)


class _Check(Hooks[Call]):
    def on_hold(self) -> None:
        """Warn of what a backstop would have refused."""
        hold = self.call.hold
        for each, balance in zip(hold.accounts, hold.balances, strict=False):
            if each.account.mode == "warn":
                for index, left in balance.room(each.account._replace(mode="backstop")).items():
                    if left <= 0 and hold.amounts[index]:
                        warn_instead(each.run, each.breach(Amounts._fields[index], balance).stop)
