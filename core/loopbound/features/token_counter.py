"""`token_counter`: the user's own exact count of a request's input."""

import json

from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.run import RunState


class TokenCounter(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return run.budget.token_counter is not None

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return _Count(call, self.run) if call.given and call.is_a_turn else None


class _Count(Hooks[ModelCall]):
    def __init__(self, call: ModelCall, run: RunState) -> None:
        self.call, self._counter = call, run.budget.token_counter

    def before(self) -> Routine[None]:
        if self._counter and not self.call.input.is_counted:
            count = yield UserCall("token_counter", self._counter, (json.loads(self.call.body),), None)
            if isinstance(count, bool) or not isinstance(count, int) or count < 0:
                raise TypeError(f"token_counter must return a count of tokens, not {count!r}")
            self.call.input.know(count)
