"""Put a run's calls under its rates and those of the runs above it."""

import re

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.rates.turns import RunRate, Turn
from loopbound.features.rates.window import Load
from loopbound.state.run import RunState
from loopbound.stores.ledger import CallRecord
from loopbound.values.caps import limits_of

_PARTS, _PARTS_FOR_A_STREAM = 4, 2
"""A first try holds at most one of this many parts of a rate for its reply, so that others fit too."""
_COUNTS_THE_CAP = re.compile(r".*\.(openai\.com|openai\.azure\.(com|us)|cognitiveservices\.azure\.com)")
"""These providers count a request's output cap against their limit, however short the reply is."""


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
        call = self.call
        for each in (
            call.outer.hooks if call.outer else ()
        ):  # a request has the turn of the call that it is in
            if isinstance(each, Turn):
                self.take_over(each)
        # A cap of the request's own is kept, unless it could never fit.
        if call.given and call.is_a_turn and (call.prompt.cap is None or self._cap_within(1)):
            is_final = call.request.streamed or not call.prompt.repeatable
            call.output.first_cap = self._cap_within(_PARTS_FOR_A_STREAM if is_final else _PARTS)

    def _cap_within(self, parts: int) -> int:
        """The cap that takes one of so many parts of each rate. Zero if the request needs none."""
        call = self.call
        most = cap = call.output.most
        for rate in (rate for rate in self._rates if not rate.is_shadow):
            for limit, whole in zip(rate.limits, call.worst_case(0, most), strict=True):
                if limit and whole > 1:  # a count of calls is no reason for a cap
                    cap = min(cap, most * limit // parts // whole)
        return max(cap, 1) if cap < most else 0

    def load_of(self, record: CallRecord) -> Load:
        call, (calls, tokens, usd) = self.call, super().load_of(record)
        if call.given and call.is_a_turn and _COUNTS_THE_CAP.fullmatch(call.prompt.host):
            tokens = max(tokens, call.output.sent or call.prompt.cap or 0)
        return calls, tokens, usd
