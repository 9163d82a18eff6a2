"""`token_counter`: the user's own exact count of a request's input."""

import json

from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.run import RunState

_MOST_BYTES_PER_TOKEN = 32
"""A count that is lower than this allows comes from a counter that did not find the text."""


class TokenCounter(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return run.budget.token_counter is not None

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        if not call.given or call.prompt.unknown_api:
            return None
        return (_CountEmbedding if call.prompt.embedding else _Count)(call, self.run)


class _Count(Hooks[ModelCall]):
    def __init__(self, call: ModelCall, run: RunState) -> None:
        self.call, self._counter = call, run.budget.token_counter

    def before(self) -> Routine[None]:
        if self._counter and not self.call.input.is_counted:
            count = yield UserCall("token_counter", self._counter, (json.loads(self.call.body),), None)
            if isinstance(count, bool) or not isinstance(count, int) or count < 0:
                raise TypeError(f"token_counter must return a count of tokens, not {count!r}")
            self.call.input.know(count)


class _CountEmbedding(Hooks[ModelCall]):
    """A counter may know only chat requests, so it is asked only about an embedding that would be refused."""

    def __init__(self, call: ModelCall, run: RunState) -> None:
        self.call, self._counter = call, run.budget.token_counter

    def resolve(self, breach: Breach) -> Routine[None]:
        call, counter, self._counter = self.call, self._counter, None
        if not counter:
            return
        try:
            count = yield UserCall("token_counter", counter, (json.loads(call.body),), None)
        except Exception:
            return
        if type(count) is int and count * _MOST_BYTES_PER_TOKEN >= len(call.prompt.text) > 0:
            call.input.know(count)
            raise StartOver
