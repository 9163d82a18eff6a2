"""The action `refuse`: a tool over its limit does not run, the model is told, and the run goes on."""

from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall, explain
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.run import RunState


class Refuse(Plugin):
    replaces_outer = True

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "refuse" in run.bounds.actions

    def for_tool(self, call: ToolCall) -> Hooks[ToolCall]:
        return _Skip(call)


class _Skip(Hooks[ToolCall]):
    def resolve(self, breach: Breach) -> None:
        call, stop = self.call, breach.stop
        if breach.run.bounds.action(stop.bound) != "refuse":
            return
        if stop.bound == "breaker":
            call.skipped, why = explain(call.name, stop), "its breaker is open"
        else:
            what = "this tool" if stop.bound == "tools" else "tools"
            detail = f"You have used all {stop.limit:,} calls of {what} for this task. Go on without {what}."
            call.skipped = {"error": "tool call refused", "tool": call.name, "detail": detail}
            why = f"the run has reached its bound on {stop.bound}"
        events.warn(
            call.run, f"refused:{stop.bound}:{call.name}", f'Tool "{call.name}" was refused, as {why}.'
        )
        raise StartOver
