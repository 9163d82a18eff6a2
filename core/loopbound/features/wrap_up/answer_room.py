"""A run that can wrap up or ask does so while a reply still fits whole, and keeps room for its wrap-up."""

from loopbound.calls import off_wire
from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.state.accounts import RunAccount
from loopbound.state.run import RunState
from loopbound.values.amounts import FIRST_SPEND_FIELD, Amounts

_SPEND = ("model_calls", "tokens", "input_tokens", "output_tokens", "usd", "tenant_usd", "caps")
_LEAST_TOKENS = 256
"""The least room for a reply that has to be whole. A longer reply so far raises it."""
_USUAL_TOKENS = 4096
_SPARE, _SPARE_IF_SET = 4, 2
"""The answer may take one of this many parts of a bound. It may take more if `reply_tokens` asks for it."""
_TURN_TOKENS = 200
"""The closing turn, and what a provider adds around it."""


class AnswerRoom(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        going_on = {"wrap_up", "escalate"} & run.bounds.actions
        return bool(going_on) and any(run.bounds.action(bound) in going_on for bound in _SPEND)

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return _KeepRoom(call) if call.is_a_turn else None


class _KeepRoom(Hooks[ModelCall]):
    def before(self) -> None:
        call = self.call
        call.least_reply = 0
        if call.last_of:
            return
        if call.given:
            call.least_reply = min(
                call.output.most, max(_LEAST_TOKENS, call.run.tree.learned.longest_reply + 1)
            )
        call.accounts = [self._keeping_room(each) for each in call.accounts]

    def _keeping_room(self, each: RunAccount) -> RunAccount:
        """The same account, leaving room in each field whose action is to wrap up."""
        wraps_up = [each.run.bounds.action(each.bound or field) == "wrap_up" for field in Amounts._fields]
        if not (each.is_in_force and any(wraps_up)):
            return each
        room = self._answer(each) if self.call.given else off_wire.allowance(self.call)
        room = room._replace(model_calls=int(not self.call.taken_over))
        keep = Amounts._make(amount * is_kept for amount, is_kept in zip(room, wraps_up, strict=True))
        return each.changed(keep=each.account.keep.plus(keep))

    def _answer(self, each: RunAccount) -> Amounts:
        call, most, reply = self.call, self.call.output.most, self.call.least_reply
        is_set = each.run.bounds.reply_ceiling is not None
        answer = wanted = most if is_set else min(_USUAL_TOKENS, most)
        pairs = zip(each.account.limits, call.worst_case(0, answer), strict=True)
        for limit, cost in [*pairs][FIRST_SPEND_FIELD:]:
            if limit is not None and cost:
                answer = min(answer, wanted * limit // (_SPARE_IF_SET if is_set else _SPARE) // cost)
        # The wrap-up carries this request, this reply, and tool results of unknown size.
        return call.worst_case(call.input_tokens() * 5 // 4 + reply + _TURN_TOKENS, max(answer, reply))
