"""Show each step to a run's loop detector, and act on a loop."""

import json
import time
import uuid
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from loopbound.calls.actions import stop_or_warn, warn_instead
from loopbound.calls.hooks import Hooks, Work
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.loops.branches import Origin
from loopbound.features.loops.detector import Detector
from loopbound.features.loops.passages import Passages
from loopbound.features.loops.progress import Loop
from loopbound.features.notes.plugin import tell
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.lineage import own_lineage
from loopbound.state.run import RunState
from loopbound.values.outcome import Stop
from loopbound.values.prompt import Reply

_TIME = attrgetter("time")


class Loops(Plugin):
    _go_aheads = 0  # how often a person has let a loop go on

    def __init__(self, run: RunState) -> None:
        assert run.bounds.repeats
        self.run, self.repeats = run, run.bounds.repeats
        self.detector = Detector(self.repeats, run.is_polling, run.key)
        self.turned_down: set[str] = set()
        """The tools whose last call the budget did not let run."""

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return run.bounds.repeats is not None

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return _ModelWatch(call, self) if call.is_a_turn else None

    def for_tool(self, call: ToolCall) -> Hooks[ToolCall]:
        return _ToolWatch(call, self)

    def save(self) -> str:
        return self.detector.dump()

    def load(self, saved: dict[str, Any]) -> None:
        self._go_aheads = self.run.bounds.grants.get("repeats", 0)
        self.detector = Detector(self.repeats, self.run.is_polling, self.run.key)
        if "version" in saved:
            self.detector.load(json.dumps(saved))

    def observe(self, look: Callable[[object], Loop | None]) -> Routine[None]:
        """Call `look` with the user's state. Raises `Breach` for a loop that needs an action."""
        run, repeats = self.run, self.repeats
        if run.stopping.due:
            return
        state = (yield UserCall("Repeats.state", repeats.state, (), None)) if repeats.state else None
        with run.tree.lock:
            if self._go_aheads != (go_aheads := run.bounds.grants.get("repeats", 0)):
                self._go_aheads = go_aheads
                self.detector.forgive()
            if not (loop := look(state)):
                return
            is_shadow = run.bounds.action("repeats") == "warn"
            if is_lenient := is_shadow or loop.is_suspected or (repeats.notice and run.once("repeat notice")):
                self.detector.forgive()
                look(state)
        if not is_lenient:
            raise Breach(run, self.stop_for(loop), "repeats")
        if not is_shadow:
            tell(run, f"You are repeating yourself. {loop.detail} Try something else, or give your answer.")
            events.warn(run, "repeats:notice", f"The model was told that it is repeating. {loop.detail}")
        elif not loop.is_suspected:
            warn_instead(run, self.stop_for(loop))

    def stop_for(self, loop: Loop) -> Stop:
        advice = loop.advice
        if tool := next((name for name in self.turned_down.copy() if repr(name) in loop.detail), None):
            advice = f"The budget turned down tool {tool!r}. Say in the prompt what to do without it."
        detail = f"Stopped in a loop. {loop.detail} {advice}".rstrip()
        return Stop(bound="repeats", limit=self.repeats.limit, used=loop.count, detail=detail, advice=advice)


class _ModelWatch(Hooks[ModelCall]):
    _is_observed = False
    _passages: Passages | None = None

    def __init__(self, call: ModelCall, loops: Loops) -> None:
        self.call, self._loops = call, loops
        self._made = tuple(map(_TIME, own_lineage().starters)), time.perf_counter()

    def _origin(self) -> Origin:
        return Origin(*self._made, self.call.conversation, len(self.call.prompt.text))

    def before(self) -> Work:
        is_of_interest = self.call.results or self._loops.detector.needs_every_request()
        return self._observe() if is_of_interest and not (self._is_observed or self.call.last_of) else None

    def _observe(self) -> Routine[None]:
        call, detector = self.call, self._loops.detector
        yield from self._loops.observe(
            lambda state: detector.before_model(
                call.results, state, call.prompt, call.conversation, self._origin()
            )
        )
        self._is_observed = True

    def on_reply(self, reply: Reply) -> None:
        call = self.call
        with call.run.tree.lock:
            self._loops.detector.after_model(
                reply, call.conversation, call.in_flight.solo, call.results, call.prompt, self._origin()
            )

    def should_end(self, text: str) -> bool:
        """The caller has half a reply, so it is too late to wrap up or to ask."""
        loops = self._loops
        self._passages = self._passages or Passages(loops.repeats.limit)
        loop = self._passages.add(text)
        return loop is not None and stop_or_warn(loops.run, loops.stop_for(loop))


class _ToolWatch(Hooks[ToolCall]):
    _is_watched = False

    def __init__(self, call: ToolCall, loops: Loops) -> None:
        self.call, self._loops = call, loops

    def before(self) -> Work:
        return None if self._is_watched else self._loops.observe(self._show_call)

    def _show_call(self, state: object) -> Loop | None:
        loop = self._loops.detector.before_tool(self.call.name, self.call.arguments, state)
        self._is_watched = not loop
        return loop

    def on_result(self) -> Routine[None]:
        call, detector = self.call, self._loops.detector
        if not self._is_watched:
            return
        self._is_watched, turned_down = False, self._loops.turned_down
        (turned_down.add if call.ending == "skipped" else turned_down.discard)(call.name)
        if call.ending == "paused":
            with call.run.tree.lock:
                detector.not_run(call.name, call.arguments)
            return
        result = uuid.uuid4().hex if call.ending == "cut off" else call.result  # so it repeats no other
        yield from self._loops.observe(
            lambda state: detector.after_tool(call.name, call.arguments, result, call.failed, state)
        )
