"""Admission of a model call, and its charge."""

import time
from abc import abstractmethod
from collections.abc import Sequence

from loopbound.rules.prices import Rates, rates_for
from loopbound.rules.repeats import Detector, Loop
from loopbound.runtime import accounts, wrap_up
from loopbound.runtime.accounts import Draw
from loopbound.runtime.actions import stop_or_warn
from loopbound.runtime.breach import Breach
from loopbound.runtime.call import Call, drain
from loopbound.runtime.effects import Steps
from loopbound.runtime.live import Latch, Live
from loopbound.runtime.loops import observe
from loopbound.runtime.refusal import Refused
from loopbound.runtime.scope import Scope
from loopbound.stores.ledger import Balance, Step
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.exchange import Reply, Tokens, ToolResult
from loopbound.values.outcome import Stop

_DRAWS_ON = {"model": Amounts(1, 0, 1, 1, 1, 1), "embedding": Amounts(0, 0, 1, 1, 1, 1)}


class ModelCall(Call):
    """What calls on and off the wire have in common."""

    kind = "model"

    def __init__(self, scope: Scope, name: str, host: str = "", *, offers_tools: bool) -> None:
        super().__init__(scope, name)
        self.host, self.offers_tools = host, offers_tools
        self.closing: Live | None = None
        """The run that this call wraps up."""
        self.counted = False
        """It took over a call that had been admitted, so a later stop does not refuse it."""
        self.balances: Sequence[Balance] = ()
        self.thread = -1
        self._passed = self._observed = False
        self.results: Sequence[ToolResult] = ()
        """The tool results that its request shows."""
        self._solo = True
        self._group = 0

    @abstractmethod
    def reserve(self, draws: list[Draw]) -> Steps[Breach | bool]: ...

    def rates(self, model: str) -> Rates | None:
        return rates_for(model, self.host, self.run.bounds.prices) if model else None

    def is_exempt(self, latch: Latch) -> bool:
        return self.counted or latch.run is self.closing

    def admit(self) -> Steps[None]:
        self._begin()
        yield from super().admit()
        if self.kind == "model":
            for run in self.run.chain:
                if run.bounds.may_wrap_up and wrap_up.is_top(self.scope, run):
                    run.has_agent = True
                    run.offered_tools |= self.offers_tools

    def admit_or_drain(self) -> Steps[None]:
        """For a task. Its error would cancel its siblings, so a refusal first lets their calls finish."""
        try:
            yield from self.admit()
        except Refused as refusal:
            if refusal.latch.run.latched:
                yield from drain(refusal.latch.run)
            raise

    def _begin(self) -> None:
        tree, ticket = self.tree, self.scope.ticket
        with tree.lock:
            if ticket and ticket in tree.calls and ticket.run is self.run and self.kind == "model":
                tree.calls.remove(ticket)
                tree.calls.add(self)
                self.id, self.draws, self.amounts = ticket.id, ticket.draws, ticket.amounts
                self.closing, self.counted, self._passed = ticket.closing, True, ticket._passed
                self._unstored, ticket._unstored = ticket._unstored, None
                ticket._leave()
            self._join()

    def _join(self) -> None:
        """Calls of one conversation that overlap are branches, which do not repeat each other."""
        self._group = self.thread
        group = self.tree.active.setdefault(self._group, set())
        if len(group) == 1:
            next(iter(group))._solo = False
        self._solo = not group
        group.add(self)

    def _leave(self) -> None:
        group = self.tree.active.get(self._group, set())
        group.discard(self)
        if not group:
            self.tree.active.pop(self._group, None)

    def attempt(self) -> Steps[Breach | bool]:
        is_model = self.kind == "model"
        if is_model and self.run.bounds.may_wrap_up and not self.closing:
            self.closing = wrap_up.claim(self.scope, offers_tools=self.offers_tools, passed=self._passed)
            self._passed = any(run.closing for run in self.run.chain)
        if not self.closing:
            if is_model and not self._observed:
                if breach := (yield from observe(self.run, self._show)):
                    return self._final(breach)
                self._observed = True
            if breach := self.soft_breach(_DRAWS_ON[self.kind]):
                return self._final(breach)
        draws = accounts.totals(self.run)
        if is_model and self.run.bounds.has_checkpoints and not (self.closing or self.scope.verifying):
            draws = draws + accounts.checkpoints(self.run)
        result = yield from self.reserve(draws)
        return self._final(result) if isinstance(result, Breach) else result

    def _show(self, detector: Detector, state: object) -> Loop | None:
        return detector.before_model(self.results, state)

    def _final(self, breach: Breach) -> Breach:
        """A call that cannot become the wrap-up has nothing to retry for."""
        run = breach.run
        if run.bounds.action(breach.stop.bound) == "wrap_up" and (self.closing or self.kind != "model"):
            run.closing = run.closing or breach.stop
            raise Refused(run.latched or wrap_up.pending(run))
        if latch := run.latched:
            raise Refused(latch)
        return breach

    def unpriced(self, model: str) -> bool:
        """Returns whether that stopped a run, as it does under a money cap that the user set."""
        advice = f"Give it one with Budget(prices={{{model!r}: Price(input=..., output=...)}})."
        for draw, balance in zip(self.draws, self.balances, strict=False):
            if balance.limits.usd is not None and not draw.account.shadow:
                detail = f'Stopped because model "{model}" has no known price, so a money cap cannot hold. '
                if stop_or_warn(draw.run, Stop(bound="unpriced", detail=detail + advice)):
                    return True
                draw.run.hard = False
        self.run.warn(
            f"unpriced:{model}", f'Model "{model}" has no known price, so usd leaves it out. {advice}'
        )
        return False

    def charge(self, reply: Reply, tokens: Tokens, rates: Rates | None) -> Amounts:
        usd = to_units(reply.usd) if reply.usd is not None else rates.cost(tokens, reply.tier) if rates else 0
        calls = int(self.kind == "model")
        return Amounts(calls, 0, tokens.input, tokens.output, tokens.input + tokens.output, usd)

    def heard(self, reply: Reply) -> None:
        """Take in a whole reply."""
        if self.kind != "model":
            return
        tree = self.tree
        with tree.lock:
            tree.unanswered = len(reply.calls) + (
                0 if self._solo and len(tree.active) < 2 else tree.unanswered
            )
            for run in self.run.chain:
                if run.detector:
                    run.detector.after_model(reply, self.thread, self._solo, self.results)
        if self.closing and reply.text and not reply.calls:
            self.closing.answer = reply.text
        if reply.text:
            self.keep(model=self.name, text=reply.text)

    def step(self, amounts: Amounts, *, estimated: bool = False, error: str | None = None) -> Step:
        return Step(amounts, time.monotonic() - self.began, estimated, error)

    def settle(self, step: Step | None, likely: Amounts | None = None) -> Steps[None]:
        with self.tree.lock:
            self._leave()
        yield from super().settle(step, likely)
