"""`context_tokens`: the most input that one request may carry."""

from loopbound.calls.actions import raise_or_warn
from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.sizing.input_size import AN_ESTIMATE
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.run import RunState
from loopbound.values.outcome import Stop


class ContextLimit(Plugin):
    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "context_tokens" in run.bounds.base

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return _Check(call, self.run) if call.given and call.is_a_turn else None


class _Check(Hooks[ModelCall]):
    def __init__(self, call: ModelCall, run: RunState) -> None:
        self.call, self._run = call, run

    def before(self) -> Routine[None]:
        call, run, limit = self.call, self._run, self._run.bounds.limit["context_tokens"]
        if call.input_tokens() > limit and run.bounds.action("context_tokens") != "warn":
            yield from call.input.ask_provider(call.ask)
        if (tokens := call.input_tokens()) <= limit:
            return
        detail = f"Stopped before a request of up to {tokens:,} input tokens; the most is {limit:,}. "
        if call.input.estimate.loose:
            detail += f"That is {AN_ESTIMATE}. "
        detail += "Shorten the history with trim_messages, or raise Budget(context_tokens=...)."
        stop = Stop(bound="context_tokens", limit=limit, used=tokens, detail=detail)
        raise_or_warn(Breach(run, stop, stop.bound, run.bounds.base[stop.bound]))
