"""Ask a budget's verifier about a result."""

from loopbound.calls.actions import stop_or_warn
from loopbound.calls.hooks import Hooks
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.outcome import Stop
from loopbound.values.urls import without_keys


def verify(run: RunState, value: object, what: str) -> Routine[Stop | None]:
    """The stop that the verifier calls for, if any. What it spends comes from the run."""
    assert run.budget.verifier
    scope = Scope(run, "verifier", verifying=True)
    verdict = yield UserCall("The verifier", run.budget.verifier, (value,), scope, run)
    if verdict and not isinstance(verdict, str):
        return None
    why = f": {without_keys(verdict)}" if verdict else "."  # it may quote a tool's error
    return Stop(bound="verifier", detail=f"The verifier rejected {what}{why}")


class ToolVerifier(Plugin):
    """`verify_at="tool"`: the verifier sees each tool's result."""

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "tool" in run.budget.verify_at

    def for_tool(self, call: ToolCall) -> Hooks[ToolCall] | None:
        return None if call.scope.verifying else _Check(call, self.run)


class _Check(Hooks[ToolCall]):
    def __init__(self, call: ToolCall, run: RunState) -> None:
        self.call, self._run = call, run

    def after(self, record: CallRecord | None) -> Routine[None]:
        call, run = self.call, self._run
        is_due = call.ending == "returned" and not run.stopping.reason
        if is_due and (stop := (yield from verify(run, call.result, f'the result of tool "{call.name}"'))):
            stop_or_warn(run, stop)
