"""Decide which request becomes a run's last, and make it ask for an answer."""

import time

from loopbound.calls.call import Call, is_top
from loopbound.calls.hooks import Hooks, StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import dump
from loopbound.features.wrap_up.pace import Pace
from loopbound.state import events
from loopbound.state.breach import Breach, out_of_time
from loopbound.state.refusal import Refused, refused
from loopbound.state.run import RunState, Stopped
from loopbound.values.outcome import Status
from loopbound.values.prompt import Reply

_MOST_PASSES = 2
_MODEL_BOUNDS = ("model_calls", "input_tokens", "output_tokens", "tokens")
"""Tools may still run while a wrap-up is due for one of these."""


class WrapUp(Plugin):
    has_agent = False
    """The run has made a model call that was not inside a tool."""
    agent_has_tools = False
    _passes = 0

    def __init__(self, run: RunState) -> None:
        self.run, self.pace = run, Pace(run)

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return "wrap_up" in run.bounds.actions

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | Hooks[Call]:
        return _MayBeLast(call, self) if call.is_a_turn else _NeverLast(call, self.run)

    def for_tool(self, call: ToolCall) -> Hooks[Call]:
        return _NeverLast(call, self.run)

    def let_pass(self) -> bool:
        """Whether a request without tools may go by. If the agent has tools, it is not the agent's."""
        with self.run.tree.lock:
            self._passes += 1
            return self.agent_has_tools and self._passes <= _MOST_PASSES


def _make_due(run: RunState, breach: Breach) -> Stopped | None:
    """If `run` answers this breach with a wrap-up, the stop that is then due."""
    bound = breach.stop.bound
    # At the deadline itself there is no time to wrap up.
    if (
        breach.run is not run
        or run.stopping.reason
        or bound == "seconds"
        or run.bounds.action(bound) != "wrap_up"
    ):
        return None
    run.stopping.make_due(breach.stop)
    return Stopped(run, breach.stop, Status.INCOMPLETE)


class _NeverLast(Hooks[Call]):
    """A tool call or an embedding is refused, and the run keeps its room for the wrap-up."""

    def __init__(self, call: Call, run: RunState) -> None:
        self.call, self._run = call, run

    def before(self) -> None:
        due = self._run.due_stop()
        if due and self.call.kind == "tool" and due.stop.bound not in _MODEL_BOUNDS:
            raise Refused(due)

    def resolve(self, breach: Breach) -> None:
        if due := _make_due(self._run, breach):
            raise Refused(due)


class _MayBeLast(Hooks[ModelCall]):
    has_passed = False
    """It went by once while a wrap-up was due."""
    _answer_tool: str | None = None
    """The structured-output tool through which the answer comes, so that tools are not switched off."""
    _may_keep_answer_tool = True

    def __init__(self, call: ModelCall, plugin: WrapUp) -> None:
        self.call, self._plugin, self._run = call, plugin, plugin.run
        self._is_top = is_top(call.scope, plugin.run)

    def before(self) -> None:
        call, run = self.call, self._run
        if not call.last_of:
            if not run.stopping.due and self._plugin.pace.is_late(is_top=self._is_top):
                run.stopping.make_due(out_of_time(run, ", keeping the rest to wrap up").stop)
            self._claim()
        if call.last_of is run:
            self._ask_for_the_answer()

    def _claim(self) -> None:
        """The last call belongs to the agent of the outermost run that is due.

        A sub-agent inside a tool is refused. A request without tools (a selector, a summary) goes by, unless
        it has done so once and found no room.
        """
        call, run, plugin = self.call, self._run, self._plugin
        waiting = (each for each in reversed(run.chain) if each.stopping.due and not each.stopping.reason)
        if next(waiting, None) is not run or not (due := run.due_stop()):
            return
        if plugin.has_agent and not self._is_top:
            raise Refused(due)
        earlier = [self, *(call.outer.hooks if call.outer else ())]
        has_passed = any(isinstance(each, _MayBeLast) and each.has_passed for each in earlier)
        if not (call.prompt.offers_tools or has_passed) and plugin.let_pass():
            self.has_passed = True
            return
        if not run.stop(due.stop, Status.INCOMPLETE):
            raise refused(run)
        call.last_of, run.stopping.has_last_call = run, True
        events.announce_stop(run)

    def _ask_for_the_answer(self) -> None:
        call = self.call
        call.accounts = [each for each in call.accounts if not each.is_default]
        if not call.editable:
            return
        if self._may_keep_answer_tool and not self._answer_tool:
            call.edit_again()
            self._may_keep_answer_tool = bool(self._answer_tool)
        tool = self._answer_tool
        limit, how = ("any other tool", f" by calling {tool}") if tool else ("tools any more", "")
        call.tools_off = not tool
        call.closing_turn = (
            f"You have reached the limit for this task and cannot use {limit}. "
            f"Give your best final answer now{how}: say what you found and what is still unfinished."
        )

    def edit(self, request: JsonRequest) -> JsonRequest:
        from loopbound.dialects.answer_tool import keeping_answer_tool

        is_last = self.call.last_of is self._run
        kept = keeping_answer_tool(request) if is_last and self._may_keep_answer_tool else None
        request, self._answer_tool = kept or (request, None)
        return request

    def undo_edit(self, status: int) -> bool:
        if had_one := bool(self._answer_tool):
            self._may_keep_answer_tool = False
        return had_one

    def resolve(self, breach: Breach) -> None:
        if due := _make_due(self._run, breach):
            raise Refused(due) if self.call.last_of else StartOver

    def on_cut(self, breach: Breach) -> bool:
        """Room was kept for a wrap-up, so the request goes again as the last."""
        return bool(_make_due(self._run, breach))

    def on_hold(self) -> None:
        if self._is_top:
            self._plugin.has_agent = True
            self._plugin.agent_has_tools |= self.call.prompt.offers_tools

    def on_reply(self, reply: Reply) -> None:
        self._plugin.pace.note_reply(time.monotonic() - self.call.began, is_top=self._is_top)
        if self.call.last_of is not self._run:
            return
        answers = [each.arguments for each in reply.calls if each.name == self._answer_tool]
        if answers and not reply.cut:
            self._run.work.answer = answers[0] if isinstance(answers[0], str) else dump(answers[0]).decode()
        elif reply.text and not reply.calls:
            self._run.work.answer = reply.text
