"""A model call under a budget that may change more of a request than its cap.

It may get added turns, a cheaper model or the form of a wrap-up. If the provider turns down a change
that the run can do without, the request is sent again without it.
"""

from loopbound.calls.accounts import RunAccount
from loopbound.calls.sizing.input_size import Ask, InputSize
from loopbound.calls.sizing.output_cap import OutputCap
from loopbound.calls.wire_call import WireCall
from loopbound.dialects import edits
from loopbound.dialects.answer_tool import keeping_answer_tool
from loopbound.dialects.base import ModelRequest
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import dump
from loopbound.features.cheaper import Cheaper, is_short_of_money
from loopbound.features.notes.added_turns import Telling
from loopbound.features.wrap_up import last_call
from loopbound.prices.model_names import undated
from loopbound.prices.reply_limits import reply_limit
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.scope import Scope
from loopbound.values.prompt import Reply

_TURNED_DOWN = (400, 403, 404, 422)


def call_for(scope: Scope, request: ModelRequest, body: bytes, server: str, ask: Ask) -> WireCall:
    if isinstance(request, JsonRequest) and not (request.prompt.signed or request.prompt.embedding):
        return EditedCall(scope, request, body, server, ask)
    return WireCall(scope, request, body, server, ask)


class EditedCall(WireCall):
    _answer_tool: str | None = None
    _may_keep_answer_tool = True
    _turned_down: str | None = None  # a cheaper model that the provider has refused for this request

    def __init__(self, scope: Scope, request: JsonRequest, body: bytes, server: str, ask: Ask) -> None:
        self._given, self._telling = request, Telling(scope.run, request)
        self._cheaper = scope.run.attached(Cheaper)
        self._model = self._cheaper.chosen_for(request.prompt.model)
        request = self._edited()
        super().__init__(scope, request, request.body, server, ask)

    def _edited(self) -> JsonRequest:
        request = self._telling.restored()
        if self._model:
            request = edits.with_model(request, self._model, reply_limit(self._model).most)
        self.path = request.path if request.path != self._given.path else None
        kept = keeping_answer_tool(request) if self.wraps_up and self._may_keep_answer_tool else None
        request, self._answer_tool = kept or (request, None)
        self.keeps_tools = bool(kept)
        return request

    def _edit_again(self) -> None:
        if (request := self._edited()) is self.request:
            return
        self.request, self.prompt, self._body = request, request.prompt, request.body
        self.name = self.hold.name = self.prompt.model
        self.prompt.tier = self.prompt.tier or self.plan.traffic.tiers.get(self.name)
        self.own_rates = self.rates(self.name)
        self.input = InputSize(request, self.plan)
        self.output = OutputCap(request, self._server, self.plan, self.run.bounds.reply_ceiling)
        self.thread = self.input.estimate.conversation

    def reserve(self, accounts: list[RunAccount]) -> Routine[Breach | bool]:
        if self.wraps_up and self._may_keep_answer_tool and not self._answer_tool:
            self._edit_again()
            self._may_keep_answer_tool = self.keeps_tools
        self.said = self._telling.turn(last_call.closing_turn(self._answer_tool) if self.wraps_up else None)
        result = yield from super().reserve(accounts)
        while self._steps_down(result):
            result = yield from super().reserve(accounts)
        if result is True:
            self._telling.sent()
            if self._model:
                text = f'"{self.name}" was used in place of "{self._given.prompt.model}", as money ran short.'
                events.warn(self.run, f"cheaper:{self.name}", text)
        return result

    def _steps_down(self, result: Breach | bool) -> bool:
        if not self._cheaper.has_models or self._turned_down:
            return False
        if not is_short_of_money(self, result, is_cheaper_already=bool(self._model)):
            return False
        if model := self._cheaper.choose(self, self._given.prompt.model):
            self._model = model
            self._edit_again()
        return bool(model)

    def body(self) -> bytes | None:
        return super().body() or self._body

    def heed(self, status: int, content: bytes) -> bool:
        if super().heed(status, content):
            return True
        if status not in _TURNED_DOWN or not self._steps_back(status, content):
            return False
        self._edit_again()
        self.plan.traffic.leave(self._turn)
        return True

    def _steps_back(self, status: int, content: bytes) -> bool:
        if self._telling.drops_stale_thinking(content):
            return True
        if self._answer_tool:
            self._may_keep_answer_tool = False
        elif self._model:
            text = f'The provider turned down a request for "{self._model}" with HTTP {status}.'
            events.warn(self.run, f"cheaper:rejected:{self._model}", text)
            self._turned_down, self._model = self._model, None
        else:
            return self._telling.withdraws_note()
        return True

    def take_in(self, reply: Reply, output_tokens: int = 0) -> None:
        """A reply proves that any earlier error was about a change of ours, so remember not to make it."""
        super().take_in(reply, output_tokens)
        self._telling.was_accepted()
        if self._turned_down:
            self._cheaper.rejected.add(self._turned_down)
        if self._model and undated(reply.model or "") == undated(dear := self._given.prompt.model):
            self._cheaper.rejected.add(self._model)
            text = f'A request for "{self._model}" had no true upper bound, because "{dear}" answered it.'
            events.warn(self.run, f"cheaper:ignored:{self._model}", text, hard=False)
        answers = [call.arguments for call in reply.calls if call.name == self._answer_tool]
        if self.wraps_up and answers and not reply.cut:
            answer = answers[0]
            self.wraps_up.wrap_up.keep_answer(answer if isinstance(answer, str) else dump(answer).decode())
