"""A model call whose request can be read and changed."""

import json
from collections.abc import Callable
from functools import partial
from itertools import compress
from operator import attrgetter, gt

from loopbound.admission import wrap_up
from loopbound.admission.accounts import RunAccount
from loopbound.admission.actions import warn_instead
from loopbound.admission.breach import Breach
from loopbound.admission.effects import Routine
from loopbound.admission.fit import Fit
from loopbound.admission.interrupt import UserCall
from loopbound.admission.model_call import ModelCall
from loopbound.admission.refusal import refused
from loopbound.admission.reserve import Need, Reserved, reserve
from loopbound.dialects.base import ModelRequest
from loopbound.rules.prices import Rates
from loopbound.rules.reply_limits import reply_limit
from loopbound.state import events
from loopbound.state.scope import Scope
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.exchange import Reply, Tokens
from loopbound.values.outcome import Stop

_TURN_TOKENS = 16
"""What a provider adds around an appended turn."""
_BYTES_PER_TOKEN = 4
_NOTICE = attrgetter("messages.notice")


class WireCall(ModelCall):
    def __init__(self, scope: Scope, request: ModelRequest, body: bytes) -> None:
        prompt = request.prompt
        kind = "embedding" if prompt.embedding else "model"
        super().__init__(scope, kind, prompt.model, prompt.host, offers_tools=prompt.offers_tools)
        self.request, self.prompt, self._body = request, prompt, body
        prompt.tier = prompt.tier or self.plan.traffic.tiers.get(prompt.model)
        self._rates = self.rates(prompt.model)
        self._estimate = self.plan.traffic.prompts.estimate(prompt)
        self.thread, self.results = self._estimate.thread, request.results()
        self._exact_input: int | None = None
        self._say: str | None = None
        self._cap: int | None = None
        """The output cap to write, if it is not the request's own."""
        self._lowered_by: Fit | None = None

    def body(self) -> bytes | None:
        """What to send once admitted, or None for the request as it is."""
        cap = self._cap
        if cap is None and self.prompt.cap_ignored and self._is_cap_relied_on():
            cap = self.prompt.cap  # written again, in the field that this server reads
        return self.request.rewrite(cap=cap, say=self._say, tools_off=self.wraps_up is not None)

    def _is_cap_relied_on(self) -> bool:
        return bool(self.run.bounds.reply_ceiling) or any(
            not each.account.shadow
            and (balance.limits.output_tokens, balance.limits.tokens, balance.limits.usd) != (None,) * 3
            for each, balance in zip(self.hold.accounts, self.hold.balances, strict=True)
        )

    def _size(self, input_tokens: int, cap: int) -> Amounts:
        output = cap * self.prompt.choices
        usd = self._rates.worst(input_tokens, output, self.prompt) if self._rates else 0
        return Amounts(int(self.kind == "model"), 0, input_tokens, output, input_tokens + output, usd)

    def reserve(self, accounts: list[RunAccount]) -> Routine[Breach | bool]:
        prompt, bounds, is_model = self.prompt, self.run.bounds, self.kind == "model"
        noticed = list(filter(_NOTICE, self.run.chain)) if is_model and not prompt.fixed else []
        turns = [*map(_NOTICE, noticed)] + [wrap_up.CLOSING_TURN] * (self.wraps_up is not None)
        self._say = "\n\n".join(turns) or None
        if bounds.token_counter and is_model and self._exact_input is None:
            self._exact_input = yield from self._count_with(bounds.token_counter)
        input_tokens = self._estimate.tokens if self._exact_input is None else self._exact_input
        if self._say:
            input_tokens += len(self._say.encode(errors="replace")) + _TURN_TOKENS
        if bounds.limits_context and is_model and (breach := self._too_much_context(input_tokens)):
            return breach
        own, need = self._need(input_tokens)
        if bounds.actions_for_spend and is_model and not self.wraps_up:
            accounts, need = self._leave_room(accounts, need, input_tokens)
        reserved = yield from reserve(self, accounts, need)
        if not isinstance(reserved, Reserved):
            return reserved or False
        self._lowered_by = reserved.lowered_by
        self._cap = reserved.cap if reserved.cap < own and not prompt.fixed else None
        if not self._rates and prompt.needs_price and self.unpriced(prompt.model):
            raise refused(self.run)
        if why := prompt.unbounded or (prompt.fixed and reserved.cap < own and "its body is signed"):
            events.warn(
                self.run, f"hard:{why}", f"A request had no true upper bound, because {why}.", hard=False
            )
        for run in noticed:
            run.messages.set_notice(None)
        return True

    def _count_with(self, counter: Callable[..., object]) -> Routine[int]:
        count = yield UserCall("token_counter", counter, (json.loads(self._body),), None)
        if isinstance(count, bool) or not isinstance(count, int) or count < 0:
            raise TypeError(f"token_counter must return a count of tokens, not {count!r}")
        return count

    def _is_loose(self) -> bool:
        return self._exact_input is None and self._estimate.loose

    def _too_much_context(self, input_tokens: int) -> Breach | None:
        for run in self.run.chain:
            limit = run.bounds.limit.get("context_tokens")
            if limit is None or input_tokens <= limit:
                continue
            detail = (
                f"Stopped before a request of up to {input_tokens:,} input tokens; the most is {limit:,}. "
            )
            if self._is_loose():
                detail += "It was counted as a token a byte; Budget(token_counter=...) can count it exactly. "
            detail += "Shorten the history with trim_messages, or raise Budget(context_tokens=...)."
            stop = Stop(bound="context_tokens", limit=limit, used=input_tokens, detail=detail)
            if run.bounds.action(stop.bound) != "warn":
                return Breach(run, stop, stop.bound, run.bounds.base[stop.bound])
            warn_instead(run, stop)
        return None

    def _need(self, input_tokens: int) -> tuple[int, Need]:
        """The longest reply that the request allows as it is, and what to ask the ledger for."""
        prompt, limit = self.prompt, reply_limit(self.prompt.model)
        own = 0 if prompt.embedding else prompt.cap if prompt.cap is not None else limit.most
        ceiling = self.run.bounds.reply_ceiling
        most = min(own, max(ceiling, prompt.least_cap)) if ceiling else own
        accepted = limit.accepted if prompt.cap is None and most == own and not prompt.fixed else None
        least = min(prompt.least_cap, most)
        return own, Need(partial(self._size, input_tokens), least, most, accepted, self._is_loose())

    def _leave_room(
        self, accounts: list[RunAccount], need: Need, input_tokens: int
    ) -> tuple[list[RunAccount], Need]:
        """A run that can wrap up or ask should do so while a reply still fits whole."""
        actions = self.run.bounds.actions_for_spend
        if not actions & {"wrap_up", "escalate"}:
            return accounts, need
        reply = min(need.most, max(wrap_up.ANSWER_TOKENS, self.plan.traffic.longest_reply))
        if "wrap_up" in actions:
            # The wrap-up carries this request, this reply, and tool results of unknown size.
            carried = input_tokens * 5 // 4 + reply + len(wrap_up.CLOSING_TURN) + _TURN_TOKENS
            room = self._size(carried, reply)._replace(model_calls=int(not self.taken_over))
            accounts = [each.keeping(room) for each in accounts]
        return accounts, need._replace(least=max(need.least, reply))

    def rejected(self, error: str) -> Routine[None]:
        """The provider turned it down or never got it: a call, and no money."""
        return self.settle(self.step(Amounts(self.hold.amounts.model_calls), error=error))

    def lost(self, error: str | None, reply: Reply | None = None) -> Routine[None]:
        """No usage was reported, so the hold is the charge."""
        said = len(reply.text) + sum(len(str(call.arguments)) for call in reply.calls) if reply else 0
        guess = Tokens(len(self.prompt.text) // _BYTES_PER_TOKEN, said // _BYTES_PER_TOKEN)
        likely, amounts = self.charge(Reply(), guess, self._rates), self.hold.amounts
        if reply and reply.usd is not None:
            amounts = amounts._replace(usd=to_units(reply.usd))
        return self.settle(self.step(amounts, estimated=True, error=error), likely)

    def finish(self, reply: Reply) -> Routine[None]:
        """Settle on a reply that came to its end. Raises `Refused` if our own cap cut it short."""
        traffic, tokens, prompt = self.plan.traffic, reply.tokens, self.prompt
        if not self.hold.is_open:
            return
        reported = tokens.input if tokens and not self._say else None
        traffic.prompts.learn(prompt, self._estimate, reported)
        at_cap = tokens and self._cap and tokens.output >= self._cap * prompt.choices
        cut = self._cap is not None and bool(at_cap or (reply.cut and not self._ended_below_cap(tokens)))
        if cut and not self.wraps_up:
            self.record(model=self.name, text=reply.text, cut=True)
        else:
            self.take_in(reply, tokens.output // prompt.choices if tokens else 0)
        charge = held = self.hold.amounts
        if tokens is None:
            yield from self.lost(None, reply)
        else:
            if reply.tier:
                traffic.tiers[prompt.model] = reply.tier
            reply.tier = reply.tier or prompt.tier
            charge = self.charge(reply, tokens, self._rates_of(reply))
            if any(over := [*map(gt, charge, held)]) and self._is_bounded(over):
                events.warn(
                    self.run,
                    "hard:over",
                    f'A call to "{self.name}" was billed more than was held for it.',
                    hard=False,
                )
            yield from self.settle(self.step(charge))
        if cut:
            self._stop_for_cut(charge)

    def _ended_below_cap(self, tokens: Tokens | None) -> bool:
        """A full context window also ends a reply for length, and that is not our doing."""
        return bool(tokens and self._cap and tokens.output < self._cap // 2)

    def _rates_of(self, reply: Reply) -> Rates | None:
        """The reply names the model that served it, but a price that the user gave comes first."""
        named = self.name in self.run.bounds.prices
        return self._rates if named or reply.model == self.name else self.rates(reply.model) or self._rates

    def _is_bounded(self, fields: list[bool]) -> bool:
        return any(
            limit is not None for each in self.hold.balances for limit in compress(each.limits, fields)
        )

    def _stop_for_cut(self, charge: Amounts) -> None:
        cut = f"a reply was cut short at {self._cap:,} tokens"
        if self.wraps_up:
            events.warn(self.wraps_up, "wrap_up:cut", f"The wrap-up is not whole: {cut}.")
            return
        plan = self._lowered_by
        if plan and plan.account and plan.balance and plan.cap == self._cap:
            run, balance = plan.account.run, plan.balance
            spent = balance.spent.plus(charge) if plan.account.bound else run.tally.spent
            stop = plan.account.breach(plan.field, balance._replace(spent=spent), f": {cut} to fit").stop
        else:
            run = min(self.run.chain, key=lambda each: each.bounds.reply_tokens or 10**18)
            advice = "Set Budget(reply_tokens=...) to the longest reply that the task needs."
            stop = Stop(
                bound="reply_tokens", limit=self._cap, used=self._cap, detail=f"Stopped: {cut}. {advice}"
            )
        run.stop(stop)
        raise refused(self.run)
