"""One huge tool result must not cost a run its wrap-up, so the last request carries only part of it."""

import re

from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.dialects import long_results
from loopbound.dialects.request import JsonRequest
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.run import RunState

_LEAST_CHARACTERS = 2_000
_ANSWER_TOKENS = 1_024
_TOO_LONG = re.compile(rb"context.(length|window|size)|too long|exceeds the maximum", re.IGNORECASE)


class ShortenResults(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "wrap_up" in run.bounds.actions

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return _Shorten(call) if call.editable else None


class _Shorten(Hooks[ModelCall]):
    _most: int | None = None  # the characters that each result may keep

    def edit(self, request: JsonRequest) -> JsonRequest:
        return long_results.shortened(request, self._most) if self._most else request

    def before(self) -> None:
        """While a result can give way, it also makes room for an answer worth having."""
        if self.call.last_of and self._next_length():
            self.call.least_reply = _ANSWER_TOKENS

    def resolve(self, breach: Breach) -> None:
        if breach.stop.bound not in ("model_calls", "seconds") and self._shorten():
            self.call.edit_again()
            raise StartOver

    def should_resend(self, status: int, content: bytes) -> bool:
        return status in (400, 413) and bool(_TOO_LONG.search(content)) and self._shorten()

    def _next_length(self) -> int | None:
        assert self.call.editable
        half = (self._most or long_results.longest(self.call.editable)) // 2
        return half if half >= _LEAST_CHARACTERS else None

    def _shorten(self) -> bool:
        if not (self.call.last_of and (length := self._next_length())):
            return False
        self._most = length
        events.warn(
            self.call.last_of, "wrap_up:shortened", "Long tool results were shortened for the wrap-up."
        )
        return True
