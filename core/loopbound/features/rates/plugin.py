"""Put a run's calls under its rates and those of the runs above it."""

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.rates.turns import RunRate, Turn
from loopbound.state.run import RunState
from loopbound.values.caps import limits_of

_PARTS, _PARTS_FOR_A_STREAM = 4, 2
"""A first try holds at most one of this many parts of a rate for its reply, so that others fit too."""


class RateLimits(Plugin):
    replaces_outer = True

    def __init__(self, run: RunState) -> None:
        self.run = run
        rates: dict[object, RunRate] = {}
        for each in run.chain:
            for rate in each.rates:
                new = RunRate(each, rate.key, rate.seconds, limits_of(rate))
                same = rates.setdefault(name := (each.store, rate.key, rate.seconds), new)
                # A rate that is named twice counts a call once, under the lower of each limit.
                if same.is_shadow == new.is_shadow:
                    rates[name] = same._replace(limits=same.limits.lower(new.limits))
                elif same.is_shadow:
                    rates[name] = new
        self._rates = [*rates.values()]

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return bool(run.rates)

    def for_model(self, call: ModelCall) -> Hooks[Call]:
        return _ModelTurn(call, self._rates)

    def for_tool(self, call: ToolCall) -> Hooks[Call] | None:
        rates = [rate for rate in self._rates if rate.limits.usd]
        return Turn(call, rates) if rates and any(rule.usd for rule in call.rules) else None


class _ModelTurn(Turn):
    call: ModelCall

    def before(self) -> None:
        """A request's own cap is left alone. A reply that a lower one cuts is asked for again with more."""
        call = self.call
        if not (call.given and call.is_a_turn) or call.prompt.cap is not None:
            return
        most = cap = call.output.most
        parts = _PARTS_FOR_A_STREAM if call.request.streamed or not call.prompt.repeatable else _PARTS
        for rate in (rate for rate in self._rates if not rate.is_shadow):
            for limit, whole in zip(rate.limits, call.worst_case(0, most), strict=True):
                if limit and whole > 1:  # a count of calls is no reason for a cap
                    cap = min(cap, most * limit // parts // whole)
        call.output.first_cap = max(cap, 1) if cap < most else 0
