"""A model call whose request can be read and changed."""

import json
from collections.abc import Callable
from functools import partial
from itertools import compress
from operator import attrgetter, gt

from loopbound.dialects.base import ModelRequest
from loopbound.rules.prices import Rates
from loopbound.rules.reply_limits import reply_limit
from loopbound.runtime import wrap_up
from loopbound.runtime.accounts import Draw
from loopbound.runtime.actions import shadow
from loopbound.runtime.breach import Breach
from loopbound.runtime.effects import Steps
from loopbound.runtime.fit import Fit
from loopbound.runtime.interrupt import UserCall
from loopbound.runtime.model_call import ModelCall
from loopbound.runtime.refusal import refused
from loopbound.runtime.reserve import Need, Reserved, reserve
from loopbound.runtime.scope import Scope
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.exchange import Reply, Tokens
from loopbound.values.outcome import Stop

_TURN_TOKENS = 16
"""What a provider adds around an appended turn."""
_BYTES_PER_TOKEN = 4
_NOTICE = attrgetter("notice")


class WireCall(ModelCall):
    def __init__(self, scope: Scope, request: ModelRequest, body: bytes) -> None:
        prompt = request.prompt
        super().__init__(scope, prompt.model, prompt.host, offers_tools=prompt.offers_tools)
        self.request, self.prompt, self._body = request, prompt, body
        self.kind = "embedding" if prompt.embedding else "model"
        prompt.tier = prompt.tier or self.tree.tiers.get(prompt.model)
        self._rates = self.rates(prompt.model)
        self._estimate = self.tree.prompts.estimate(prompt)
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
        return self.request.rewrite(cap=cap, say=self._say, tools_off=self.closing is not None)

    def _is_cap_relied_on(self) -> bool:
        return bool(self.run.bounds.reply_ceiling) or any(
            not draw.account.shadow
            and (each.limits.output_tokens, each.limits.tokens, each.limits.usd) != (None,) * 3
            for draw, each in zip(self.draws, self.balances, strict=True)
        )

    def _size(self, input_tokens: int, cap: int) -> Amounts:
        output = cap * self.prompt.choices
        usd = self._rates.worst(input_tokens, output, self.prompt) if self._rates else 0
        return Amounts(int(self.kind == "model"), 0, input_tokens, output, input_tokens + output, usd)

    def reserve(self, draws: list[Draw]) -> Steps[Breach | bool]:
        prompt, bounds, is_model = self.prompt, self.run.bounds, self.kind == "model"
        noticed = list(filter(_NOTICE, self.run.chain)) if is_model and not prompt.fixed else []
        turns = [*map(_NOTICE, noticed)] + [wrap_up.CLOSING_TURN] * (self.closing is not None)
        self._say = "\n\n".join(turns) or None
        if bounds.token_counter and is_model and self._exact_input is None:
            self._exact_input = yield from self._count_with(bounds.token_counter)
        input_tokens = self._estimate.tokens if self._exact_input is None else self._exact_input
        if self._say:
            input_tokens += len(self._say.encode(errors="replace")) + _TURN_TOKENS
        if bounds.limits_context and is_model and (breach := self._too_much_context(input_tokens)):
            return breach
        own, need = self._need(input_tokens)
        if bounds.actions_for_spend and is_model and not self.closing:
            draws, need = self._leave_room(draws, need, input_tokens)
        reserved = yield from reserve(self, draws, need)
        if not isinstance(reserved, Reserved):
            return reserved or False
        self.balances, self._lowered_by = reserved.balances, reserved.lowered_by
        self._cap = reserved.cap if reserved.cap < own and not prompt.fixed else None
        if not self._rates and self.unpriced(prompt.model):
            raise refused(self.run)
        if why := prompt.unbounded or (prompt.fixed and reserved.cap < own and "its body is signed"):
            self.run.soften(f"hard:{why}", f"A request had no true upper bound, because {why}.")
        for run in noticed:
            run.notice = None
        return True

    def _count_with(self, counter: Callable[..., object]) -> Steps[int]:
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
            shadow(run, stop)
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

    def _leave_room(self, draws: list[Draw], need: Need, input_tokens: int) -> tuple[list[Draw], Need]:
        """A run that can wrap up or ask should do so while a reply still fits whole."""
        actions = self.run.bounds.actions_for_spend
        if not actions & {"wrap_up", "escalate"}:
            return draws, need
        reply = min(need.most, max(wrap_up.ANSWER_TOKENS, self.tree.longest_reply))
        if "wrap_up" in actions:
            # The wrap-up carries this request, this reply, and tool results of unknown size.
            carried = input_tokens * 5 // 4 + reply + len(wrap_up.CLOSING_TURN) + _TURN_TOKENS
            room = self._size(carried, reply)._replace(model_calls=int(not self.counted))
            draws = [draw.keeping(room) for draw in draws]
        return draws, need._replace(least=max(need.least, reply))

    def rejected(self, error: str) -> Steps[None]:
        """The provider turned it down or never got it: a call, and no money."""
        return self.settle(self.step(Amounts(self.amounts.model_calls), error=error))

    def lost(self, error: str | None, reply: Reply | None = None) -> Steps[None]:
        """No usage was reported, so the hold is the charge."""
        said = len(reply.text) + sum(len(str(call.arguments)) for call in reply.calls) if reply else 0
        guess = Tokens(len(self.prompt.text) // _BYTES_PER_TOKEN, said // _BYTES_PER_TOKEN)
        likely, amounts = self.charge(Reply(), guess, self._rates), self.amounts
        if reply and reply.usd is not None:
            amounts = amounts._replace(usd=to_units(reply.usd))
        return self.settle(self.step(amounts, estimated=True, error=error), likely)

    def finish(self, reply: Reply) -> Steps[None]:
        """Settle on a reply that came to its end. Raises `Refused` if our own cap cut it short."""
        tree, tokens, prompt = self.tree, reply.tokens, self.prompt
        if self not in tree.calls:
            return
        reported = tokens.input if tokens and not self._say else None
        tree.prompts.learn(prompt, self._estimate, reported)
        at_cap = tokens and self._cap and tokens.output >= self._cap * prompt.choices
        cut = self._cap is not None and bool(at_cap or (reply.cut and not self._ended_below_cap(tokens)))
        if cut and not self.closing:
            self.keep(model=self.name, text=reply.text, cut=True)
        else:
            self.heard(reply)
        charge = held = self.amounts
        if tokens is None:
            yield from self.lost(None, reply)
        else:
            tree.longest_reply = max(tree.longest_reply, tokens.output // prompt.choices)
            if reply.tier:
                tree.tiers[prompt.model] = reply.tier
            reply.tier = reply.tier or prompt.tier
            charge = self.charge(reply, tokens, self._rates_of(reply))
            if any(over := [*map(gt, charge, held)]) and self._is_bounded(over):
                self.run.soften("hard:over", f'A call to "{self.name}" was billed more than was held for it.')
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
        return any(limit is not None for each in self.balances for limit in compress(each.limits, fields))

    def _stop_for_cut(self, charge: Amounts) -> None:
        cut = f"a reply was cut short at {self._cap:,} tokens"
        if self.closing:
            self.closing.warn("wrap_up:cut", f"The wrap-up is not whole: {cut}.")
            return
        plan = self._lowered_by
        if plan and plan.draw and plan.balance and plan.cap == self._cap:
            run, balance = plan.draw.run, plan.balance
            spent = balance.spent.plus(charge) if plan.draw.bound else run.spent
            stop = plan.draw.breach(plan.field, balance._replace(spent=spent), f": {cut} to fit").stop
        else:
            run = min(self.run.chain, key=lambda each: each.bounds.reply_tokens or 10**18)
            advice = "Set Budget(reply_tokens=...) to the longest reply that the task needs."
            stop = Stop(
                bound="reply_tokens", limit=self._cap, used=self._cap, detail=f"Stopped: {cut}. {advice}"
            )
        run.latch(stop)
        raise refused(self.run)
