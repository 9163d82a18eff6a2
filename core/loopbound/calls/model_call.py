"""Admission of a model call, and its charge."""

import time
from abc import abstractmethod
from collections.abc import Sequence

from loopbound.calls.accounts import RunAccount
from loopbound.calls.actions import stop_or_warn
from loopbound.calls.call import Call, drain
from loopbound.calls.hold import Hold
from loopbound.features.loops.repeats import Detector, Loop
from loopbound.features.loops.watch import observe
from loopbound.features.wrap_up import last_call, pace
from loopbound.prices.lookup import Rates, rates_for
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.refusal import Refused
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.outcome import Stop
from loopbound.values.prompt import OtherUsage, Prompt, Reply, Tokens, ToolResult

_DRAWS_ON = {"model": Amounts(1, 0, 1, 1, 1, 1), "embedding": Amounts(0, 0, 1, 1, 1, 1)}
_HOW_TO_PRICE = "Give it one with Budget(prices={{{!r}: Price(input=..., output=...)}})."


class ModelCall(Call):
    """What calls on and off the wire have in common."""

    wraps_up: RunState | None = None
    """The run whose last call this is."""
    taken_over = False
    """It has the hold of a call that was admitted above the wire, so a later stop does not refuse it."""
    results: Sequence[ToolResult] = ()
    """The tool results that its request shows."""
    prompt = Prompt("", b"")
    """Its request. A call off the wire has this empty one."""
    thread = -1
    """Its conversation."""
    reads_usage = False
    """Its framework understands a stream's usage, whether or not it asked for it."""
    _passed = False  # it went by once while a wrap-up was due
    _observed = False

    def __init__(self, scope: Scope, kind: str, name: str, host: str, *, offers_tools: bool) -> None:
        super().__init__(scope, kind, name)
        self.host, self.offers_tools = host, offers_tools

    @abstractmethod
    def reserve(self, accounts: list[RunAccount]) -> Routine[Breach | bool]: ...

    def rates(self, model: str) -> Rates | None:
        rates = rates_for(model, self.host, self.run.bounds.prices, self.prompt.path) if model else None
        return rates if self.prompt.needs_price or (rates and not rates.guess(None)) else None

    def outlasts_stop_of(self, run: RunState) -> bool:
        return self.taken_over or run is self.wraps_up

    def can_become_wrap_up(self) -> bool:
        return self.kind == "model" and not self.wraps_up

    def begin(self, *, is_async: bool) -> Routine[None]:
        """Admit the call. A refused task first waits for calls in flight, which its error would cancel."""
        if (outer := self.scope.model_call) and isinstance(outer, ModelCall):
            self._take_over(outer)
        self._turn = self.plan.traffic.join(self.thread)
        try:
            yield from self.admit()
        except Refused as refusal:
            if is_async and refusal.stopped.run.stopping.reason:
                yield from drain(refusal.stopped.run)
            raise
        if self.run.bounds.may_wrap_up and self.kind == "model":
            for run in self.run.chain:
                if last_call.is_top(self.scope, run):
                    run.wrap_up.note_agent_call(offers_tools=self.offers_tools)

    def _take_over(self, outer: "ModelCall") -> None:
        with self.run.tree.lock:
            if outer.hold.is_open and outer.run is self.run and self.kind == "model":
                self.hold, outer.hold = outer.hold, Hold(outer.scope, outer.kind, outer.name, self.plan.holds)
                self.hold.hand_over(self.scope, self.name)
                self.wraps_up, self.taken_over, self._passed = outer.wraps_up, True, outer._passed
                self.plan.traffic.leave(outer._turn)

    def attempt(self) -> Routine[Breach | bool]:
        run, plan, is_model = self.run, self.plan, self.kind == "model"
        if is_model and run.bounds.may_wrap_up and not self.wraps_up:
            pace.wrap_up_if_late(self.scope)
            self.wraps_up = last_call.claim(self.scope, offers_tools=self.offers_tools, passed=self._passed)
            self._passed = any(each.wrap_up.due for each in run.chain)
        if self.wraps_up:
            return (yield from self.reserve(plan.totals))
        if is_model and not (self._observed or self.prompt.unknown_api):
            is_of_interest = self.results or any(map(Detector.needs_every_request, plan.detectors))
            if is_of_interest and (breach := (yield from observe(run, self._show))):
                return breach
            self._observed = True
        if plan.has_soft_bounds and (breach := self.soft_breach(_DRAWS_ON[self.kind])):
            return breach
        counts_to_checkpoint = plan.checkpoints and is_model and not self.scope.verifying
        return (
            yield from self.reserve(plan.totals + plan.checkpoints if counts_to_checkpoint else plan.totals)
        )

    def _show(self, detector: Detector, state: object) -> Loop | None:
        return detector.before_model(self.results, state, self.prompt, self.thread)

    def unpriced(self, model: str) -> bool:
        """Act on a model with no price. Returns whether a run stopped, as one under a set money cap does."""
        advice = _HOW_TO_PRICE.format(model)
        for each, balance in zip(self.hold.accounts, self.hold.balances, strict=False):
            if balance.limits.usd is not None and each.account.mode != "warn":
                detail = f'Stopped because model "{model}" has no known price, so a money cap cannot hold. '
                if stop_or_warn(each.run, Stop(bound="unpriced", detail=detail + advice)):
                    return True
                each.run.tally.clear_hard()
        text = f'Model "{model}" has no known price, so usd leaves it out. {advice}'
        events.warn(self.run, f"unpriced:{model}", text)
        return False

    def charge(self, reply: Reply, tokens: Tokens, rates: Rates | None) -> Amounts:
        """What a reply cost. A cost that it states covers the other models that it used, too."""
        taken, given, usd = tokens.input, tokens.output, 0
        if reply.usd is not None:
            usd = to_units(reply.usd)
        elif rates:
            usd = rates.cost(tokens, reply.tier)
            if why := rates.guess(reply.tier):
                self._warn_of_guess(self.name, why)
        for other in reply.others:
            taken, given = taken + other.tokens.input, given + other.tokens.output
            usd += self._cost_of(other, rates) if reply.usd is None else 0
        return Amounts(int(self.kind == "model"), 0, taken, given, taken + given, usd)

    def _cost_of(self, other: OtherUsage, main: Rates | None) -> int:
        rates = self.rates(other.model)
        if not rates:
            self._warn_of_guess(other.model, "the price list lacks it")
            rates = self.rates(other.like) or main
        return rates.cost(other.tokens, None) if rates else 0

    def _warn_of_guess(self, model: str, why: str) -> None:
        """As with an unpriced model, `hard` is lost only under a money cap that the user set."""
        for each, balance in zip(self.hold.accounts, self.hold.balances, strict=False):
            if balance.limits.usd is not None and each.account.mode != "warn":
                for run in each.run.chain:
                    run.tally.clear_hard()
        text = f'Model "{model}" has no sure price, so usd is a guess: {why}. {_HOW_TO_PRICE.format(model)}'
        events.warn(self.run, f"guessed:{model}", text)

    def take_in(self, reply: Reply, output_tokens: int = 0) -> None:
        """Show a whole reply to the loop detectors, and keep its text. `output_tokens` is of one choice."""
        if self.kind != "model" or self.prompt.unknown_api:
            return
        with self.run.tree.lock:
            self.plan.traffic.note_reply(self._turn, len(reply.calls), output_tokens)
            for detector in self.plan.detectors:
                detector.after_model(reply, self.thread, self._turn.solo, self.results, self.prompt)
        if self.run.bounds.may_wrap_up:
            pace.note_reply(self.scope, time.monotonic() - self.began)
        if self.wraps_up and reply.text and not reply.calls:
            self.wraps_up.wrap_up.keep_answer(reply.text)
        if reply.text:
            self.record(model=self.name, text=reply.text)

    def step(self, amounts: Amounts, *, estimated: bool = False, error: str | None = None) -> CallRecord:
        return CallRecord(amounts, time.monotonic() - self.began, estimated, error)

    def settle(self, step: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        self.plan.traffic.leave(self._turn)
        self.hold.host = self.host
        return self.hold.settle(step, likely)
