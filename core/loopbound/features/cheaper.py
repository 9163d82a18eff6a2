"""`cheaper_models`: when money runs short, send the request to a model that costs less."""

from collections.abc import Iterator

from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.dialects.request import JsonRequest
from loopbound.prices.model_names import undated
from loopbound.prices.reply_limits import reply_limit
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.run import RunState
from loopbound.values.prompt import Reply, Tokens

_NEARLY = 0.8
_TYPICAL = Tokens(10_000, 1_000)
_LEAST_REPLY = 2_048
"""A call that the money leaves a shorter reply than this does not fit."""


class Cheaper(Plugin):
    """One run's choices. They stand until more is granted, since each change drops the provider's cache."""

    replaces_outer = True

    def __init__(self, run: RunState) -> None:
        self.run = run
        self._models = {
            dear: cheap for each in run.chain[::-1] for dear, cheap in each.budget.cheaper_models.items()
        }
        self._chosen: dict[tuple[str, int], str] = {}
        self.rejected: set[str] = set()
        """Models that the provider turned down, for a request that it took under the agent's own."""

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return any(each.budget.cheaper_models for each in run.chain)

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        model = self._chosen.get((call.name, self.run.tree.grants))
        return _StepDown(call, self, None if model in self.rejected else model) if call.editable else None

    def choose(self, call: ModelCall, asked: str) -> str | None:
        """Go one step down from the model that `call` now names, if there is one."""
        model = self._models.get(call.name) or self._models.get(undated(call.name))
        if not model or model in self.rejected:
            return None
        ours, theirs = call.rates, call.rates_of(model)
        if not (ours and theirs and theirs.cost(_TYPICAL, None) < ours.cost(_TYPICAL, None)):
            text = f'"{model}" was not used in place of "{call.name}", as it has no known, lower price.'
            events.warn(self.run, f"cheaper:unpriced:{model}", text)
            return None
        self._chosen[asked, self.run.tree.grants] = model
        return model


class _StepDown(Hooks[ModelCall]):
    _turned_down: str | None = None  # a cheaper model that the provider has refused for this request

    def __init__(self, call: ModelCall, plugin: Cheaper, model: str | None) -> None:
        self.call, self._plugin, self._model, self._asked = call, plugin, model, call.name

    def edit(self, request: JsonRequest) -> JsonRequest:
        from loopbound.dialects.edits import with_model

        return with_model(request, self._model, reply_limit(self._model).most) if self._model else request

    def resolve(self, breach: Breach) -> None:
        if breach.grant.partition("@")[0] == "usd":
            self._step_down()

    def on_hold(self) -> None:
        call = self.call
        end, wanted = call.output.lowered_by, max(_LEAST_REPLY, 2 * call.run.tree.learned.longest_reply)
        is_cramped = end and end.field == "usd" and call.output.longest < wanted
        if is_cramped or (not self._model and any(used >= _NEARLY * limit for used, limit in _money(call))):
            self._step_down()
        if self._model:
            text = f'"{call.name}" was used in place of "{self._asked}", as money ran short.'
            events.warn(call.run, f"cheaper:{call.name}", text)

    def _step_down(self) -> None:
        if not self._turned_down and (model := self._plugin.choose(self.call, self._asked)):
            self._model = model
            self.call.edit_again()
            raise StartOver

    def undo_edit(self, status: int) -> bool:
        if not self._model:
            return False
        text = f'The provider turned down a request for "{self._model}" with HTTP {status}.'
        events.warn(self.call.run, f"cheaper:rejected:{self._model}", text)
        self._turned_down, self._model = self._model, None
        return True

    def on_reply(self, reply: Reply) -> None:
        """A reply proves that any earlier error was about the cheaper model."""
        if self._turned_down:
            self._plugin.rejected.add(self._turned_down)
        if self._model and undated(reply.model or "") == undated(self._asked):
            self._plugin.rejected.add(self._model)
            text = (
                f'A request for "{self._model}" had no true upper bound, because "{self._asked}" answered it.'
            )
            events.warn(self.call.run, f"cheaper:ignored:{self._model}", text, hard=False)


def _money(call: ModelCall) -> Iterator[tuple[int, int]]:
    """What each account with a bound on money has used, and its limit with what has been granted."""
    for each, balance in zip(call.hold.accounts, call.hold.balances, strict=False):
        if balance.limits.usd is not None and each.account.mode != "warn":
            yield balance.spent.usd, balance.limits.usd - min(each.account.keep.usd, 0)
