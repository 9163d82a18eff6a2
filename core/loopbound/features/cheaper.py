"""When `cheaper_models` takes over, and with which model."""

from collections.abc import Iterator

from loopbound.calls.wire_call import WireCall
from loopbound.prices.model_names import undated
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.run import RunState
from loopbound.values.prompt import Tokens

_NEARLY = 0.8
_TYPICAL = Tokens(10_000, 1_000)
_LEAST_REPLY = 2_048
"""A call that the money leaves a shorter reply than this does not fit."""


class Cheaper:
    """One run's choices. They stand until more is granted, since each change drops the provider's cache."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._models = {
            dear: cheap for each in run.chain[::-1] for dear, cheap in each.budget.cheaper_models.items()
        }
        self.has_models = bool(self._models)
        self._chosen: dict[tuple[str, int], str] = {}
        self.rejected: set[str] = set()
        """Models that the provider turned down, for a request that it took under the agent's own."""

    def chosen_for(self, asked: str) -> str | None:
        model = self._chosen.get((asked, self._run.tree.grants))
        return None if model in self.rejected else model

    def choose(self, call: WireCall, asked: str) -> str | None:
        """Go one step down from the model that `call` now names, if there is one."""
        model = self._models.get(call.name) or self._models.get(undated(call.name))
        if not model or model in self.rejected:
            return None
        ours, theirs = call.rates(call.name), call.rates(model)
        if not (ours and theirs and theirs.cost(_TYPICAL, None) < ours.cost(_TYPICAL, None)):
            text = f'"{model}" was not used in place of "{call.name}", as it has no known, lower price.'
            events.warn(self._run, f"cheaper:unpriced:{model}", text)
            return None
        self._chosen[asked, self._run.tree.grants] = model
        return model


def is_short_of_money(call: WireCall, result: Breach | bool, *, is_cheaper_already: bool) -> bool:
    """Whether to use a cheaper model. `result` came of trying to hold the call with its present one."""
    if not isinstance(result, bool):
        return result.grant.partition("@")[0] == "usd"
    if not result:
        return False
    end, wanted = call.output.lowered_by, max(_LEAST_REPLY, 2 * call.plan.traffic.longest_reply)
    if end and end.field == "usd" and call.output.longest < wanted:
        return True
    return not is_cheaper_already and any(used >= _NEARLY * limit for used, limit in _money(call))


def _money(call: WireCall) -> Iterator[tuple[int, int]]:
    for run in call.run.chain:
        if "usd" in run.bounds.limit and run.bounds.action("usd") != "warn":
            yield run.tally.spent.usd, run.bounds.limit["usd"]
    for each, balance in zip(call.hold.accounts, call.hold.balances, strict=False):
        if each.bound and balance.limits.usd is not None and each.account.mode != "warn":
            granted = -min(each.account.keep.usd, 0)
            yield balance.spent.usd, balance.limits.usd + granted
