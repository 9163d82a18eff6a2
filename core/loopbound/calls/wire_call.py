"""Admission of a model call whose request can be read and changed. `settling` has what comes after."""

from functools import partial

from loopbound.calls.accounts import RunAccount
from loopbound.calls.actions import warn_instead
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.fit import Fit
from loopbound.calls.sizing.input_size import Ask, InputSize
from loopbound.calls.sizing.output_cap import OutputCap
from loopbound.calls.sizing.reserve import Need, Reserved, reserve
from loopbound.dialects.base import ModelRequest
from loopbound.features.wrap_up import answer_room
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.state.scope import Scope
from loopbound.values.amounts import Amounts
from loopbound.values.outcome import Stop

_TURN_TOKENS = 16
"""What a provider adds around an appended turn."""


class WireCall(ModelCall):
    """It is admitted again for each time that loopbound itself sends the request again."""

    said: str | None = None
    """The turn that loopbound appends."""
    path: str | None = None
    """Where it is sent, if that is not where the caller sent it."""
    keeps_tools = False
    """A wrap-up whose answer is a structured-output tool, so its tools are not switched off."""
    _sent_cap: int | None = None

    def __init__(self, scope: Scope, request: ModelRequest, body: bytes, server: str, ask: Ask) -> None:
        prompt = request.prompt
        kind = "embedding" if prompt.embedding else "model"
        super().__init__(scope, kind, prompt.model, prompt.host, offers_tools=prompt.offers_tools)
        self.request, self.prompt, self._body, self._server, self._ask = request, prompt, body, server, ask
        prompt.tier = prompt.tier or self.plan.traffic.tiers.get(prompt.model)
        self.own_rates = self.rates(prompt.model)
        self.input = InputSize(request, self.plan)
        self.output = OutputCap(request, server, self.plan, self.run.bounds.reply_ceiling)
        self.thread, self.results = self.input.estimate.conversation, request.results()

    def body(self) -> bytes | None:
        """What to send once admitted, or None for the request as it is."""
        cap, output = self.output.written, self.output
        if cap is None and self.prompt.cap_ignored and self._is_cap_relied_on():
            cap = self.prompt.cap  # written again, in the field that this server reads
        self._sent_cap, tools_off = cap, self.wraps_up is not None and not self.keeps_tools
        return self.request.rewrite(
            cap=cap,
            say=self.said,
            tools_off=tools_off,
            thinking=output.thinking,
            without=output.quirks.without,
        )

    def _is_cap_relied_on(self) -> bool:
        return bool(self.run.bounds.reply_ceiling) or (
            self.plan.holding != "none"
            and any(
                each.account.mode != "warn"
                and (balance.limits.output_tokens, balance.limits.tokens, balance.limits.usd) != (None,) * 3
                for each, balance in zip(self.hold.accounts, self.hold.balances, strict=True)
            )
        )

    def heed(self, status: int, content: bytes) -> bool:
        """Returns whether to try again because of this error, with the same hold and so as the same call."""
        if is_ours := self.output.heed(self._sent_cap, status, content):
            self.plan.traffic.leave(self._turn)
        return is_ours

    def worst_case(self, input_tokens: int, cap: int) -> Amounts:
        output = cap * self.prompt.choices
        usd = self.own_rates.worst(input_tokens, output, self.prompt) if self.own_rates else 0
        return Amounts(int(self.kind == "model"), 0, input_tokens, output, input_tokens + output, usd)

    def reserve(self, accounts: list[RunAccount]) -> Routine[Breach | bool]:
        prompt, bounds, is_model = self.prompt, self.run.bounds, self.kind == "model"
        if bounds.token_counter and is_model:
            yield from self.input.count_with(bounds.token_counter, self._body)
        input_tokens = self.input.estimate.tokens
        if self.said:
            input_tokens += len(self.said.encode(errors="replace")) + _TURN_TOKENS
        if bounds.limits_context and is_model and (breach := self._too_much_context(input_tokens)):
            return False if (yield from self.input.ask_provider(self._ask, self._server)) else breach
        size = partial(self.worst_case, input_tokens)
        need = self.output.need(size, accounts, is_last=self.wraps_up is not None)
        if bounds.actions_for_spend and is_model and not self.wraps_up:
            accounts, need = self._leave_room(accounts, need, input_tokens)
        reserved = yield from reserve(self, accounts, need, self)
        if not isinstance(reserved, Reserved):
            return reserved or False
        self.output.take(need, reserved, self.hold)
        if not self.own_rates and prompt.needs_price and self.unpriced(prompt.model):
            raise refused(self.run)
        if prompt.unbounded or self.output.is_unenforced or need.nominal:
            self._warn_of_no_bound()
        return True

    def _warn_of_no_bound(self) -> None:
        unchangeable = "its body is signed" if self.prompt.signed else "its server takes no output cap"
        why = self.prompt.unbounded or (unchangeable if self.output.is_unenforced else 'holds is "none"')
        events.warn(self.run, f"hard:{why}", f"A request had no true upper bound, because {why}.", hard=False)

    def recount(self, tight: Fit) -> Routine[bool]:
        """Ask the provider if the doubt about the input is a tenth of the hold, or if the call is refused."""
        doubt = getattr(self.worst_case(self.input.doubt, 0), tight.field)
        whole = getattr(self.worst_case(self.input.estimate.tokens, tight.cap or 0), tight.field)
        if tight.field.endswith("_calls") or not doubt or (tight.cap is not None and doubt * 10 < whole):
            return False
        return (yield from self.input.ask_provider(self._ask, self._server))

    def _too_much_context(self, input_tokens: int) -> Breach | None:
        for run in self.run.chain:
            limit = run.bounds.limit.get("context_tokens")
            if limit is None or input_tokens <= limit:
                continue
            detail = (
                f"Stopped before a request of up to {input_tokens:,} input tokens; the most is {limit:,}. "
            )
            if self.input.estimate.loose:
                detail += "It was counted as a token a byte; Budget(token_counter=...) can count it exactly. "
            detail += "Shorten the history with trim_messages, or raise Budget(context_tokens=...)."
            stop = Stop(bound="context_tokens", limit=limit, used=input_tokens, detail=detail)
            if run.bounds.action(stop.bound) != "warn":
                return Breach(run, stop, stop.bound, run.bounds.base[stop.bound])
            warn_instead(run, stop)
        return None

    def _leave_room(
        self, accounts: list[RunAccount], need: Need, input_tokens: int
    ) -> tuple[list[RunAccount], Need]:
        """A run that can wrap up or ask should do so while a reply still fits whole."""
        actions = self.run.bounds.actions_for_spend
        if not actions & {"wrap_up", "escalate"}:
            return accounts, need
        reply = min(need.most, max(answer_room.LEAST_TOKENS, self.plan.traffic.longest_reply + 1))
        if "wrap_up" in actions:
            call = self.worst_case, input_tokens, reply, need.most, int(not self.taken_over)
            accounts = [answer_room.keeping_room(each, *call) for each in accounts]
        return accounts, self.output.at_least(need, reply)

    def is_input_loose(self) -> bool:
        return self.input.estimate.loose
