"""Tools that run only once a person has approved the call."""

from loopbound.calls.actions import warn_instead
from loopbound.calls.grants import use_answer
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.run import RunState
from loopbound.values.fingerprints import fingerprint
from loopbound.values.outcome import Stop


class Approval(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return any(rule.approve for rule in run.budget.tools.values())

    def for_tool(self, call: ToolCall) -> Hooks[ToolCall] | None:
        asking = (run for run, rule in zip(call.run.chain, call.rules, strict=True) if rule.approve)
        return _Approval(call, run) if (run := next(asking, None)) else None


class _Approval(Hooks[ToolCall]):
    _is_answered = False

    def __init__(self, call: ToolCall, run: RunState) -> None:
        self.call, self._run = call, run

    def on_hold(self) -> Routine[None]:
        """Only a call that fits its caps is worth a question."""
        call, run = self.call, self._run
        if self._is_answered or call.skipped:
            return
        stop = Stop(bound="approval", detail=f'Tool "{call.name}" needs a person\'s approval.')
        if run.bounds.action("approval") == "warn":
            warn_instead(run, stop)
            return
        key = f"approve:{fingerprint(call.name, call.arguments, key=run.key)}"
        self._is_answered = yield from use_answer(call, run, key)
        # A stored answer is used up all the same, so that it cannot serve a later call.
        if call.approved_by_framework:
            self._is_answered, call.skipped = True, None
        if not self._is_answered:
            yield from call.hold.close(None) or ()
            raise Breach(run, stop, key)
