"""Note where each call comes from and how it ends."""

import asyncio
import json
import sys
import threading
import time
import weakref
from typing import Any

from loopbound.calls.call import Call
from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.calls.tool_call import ToolCall
from loopbound.features.diagnosis import frames
from loopbound.features.diagnosis.findings import Findings
from loopbound.features.diagnosis.frames import Frames
from loopbound.state.awaiters import waiting_for
from loopbound.state.run import RunState
from loopbound.state.threads import running_loop
from loopbound.stores.ledger import CallRecord
from loopbound.values.diagnosis import Diagnosis, Source

_NOT_A_FAILURE = ("closed early", "unread", "CancelledError")


class Diagnose(Plugin):
    replaces_outer = True

    def __init__(self, run: RunState) -> None:
        self.run, self._own = run, Findings()
        outer = [each for each in run.parent.plugins if isinstance(each, Diagnose)] if run.parent else []
        self._findings: list[Findings] = [self._own, *(outer[0]._findings if outer else ())]
        """Its run's, and those of the runs above."""
        task = asyncio.current_task(run.loop) if run.loop else None
        self._task = task and weakref.ref(task)
        self._opened_at = frames.on_stack(sys._getframe(), until=None)
        run.work.explainer = self

    def for_model(self, call: ModelCall) -> Hooks[Call] | None:
        if call.kind != "model":
            return None
        return _Note(call, self._findings, frames.on_stack(sys._getframe()) or self._frames_elsewhere())

    def for_tool(self, call: ToolCall) -> Hooks[Call]:
        return _Note(call, self._findings)

    def save(self) -> str | None:
        """Only a run that pauses, since this is too much work for each call."""
        return json.dumps({"sources": [*map(dict, self._own.sources())]}) if self.run.outcome else None

    def load(self, saved: dict[str, Any]) -> None:
        self._own.earlier = [Source(**each) for each in saved.get("sources", ())]

    def _frames_elsewhere(self) -> Frames:
        """For a call with none of the program's code on its stack: where the program waits for it."""
        task = asyncio.current_task() if running_loop() else None
        tasks = [each for each, _ in waiting_for(task)] if task else []
        if opener := self._task and self._task():
            tasks.append(opener)
        if found := next(filter(None, map(frames.of_task, tasks)), None):
            return found
        thread = self.run.opener[0]
        is_blocked = not (self.run.loop or self.run.outcome) and thread != threading.get_ident()
        return (frames.of_thread(thread) if is_blocked else ()) or self._opened_at

    def diagnosis(self, *, is_complete: bool) -> Diagnosis | None:
        if is_complete:
            return self._own.of_a_whole_run()
        return self._own.of_a_stopped_run(
            [f"{what} (for {s:.1f} s)" for what, s in self._in_flight().items()]
        )

    def advice(self) -> str | None:
        with self.run.tree.lock:
            for what, seconds in self._in_flight().items():
                if seconds * 2 >= self.run.clock.elapsed():
                    return f"Give {what} a timeout of its own: it took most of Budget(seconds=...)."
            return self._own.advice()

    def _in_flight(self) -> dict[str, float]:
        """At the deadline, the calls that had not ended, with the seconds that each had taken."""
        if self.run.least_seconds_left() > 0:
            return {}
        now, holds = time.monotonic(), [hold for hold in self.run.tally.holds if hold.began]
        found = {_named(hold.kind, hold.name): now - hold.began for hold in holds} | self._own.cut_off
        # A tool that is waiting for a model call is not what hangs, so the latest comes first.
        return dict(sorted(found.items(), key=lambda item: item[1]))


def _named(kind: str, name: str) -> str:
    return f'tool "{name}"' if kind == "tool" else f'the call to "{name}"' if name else "a model call"


class _Note(Hooks[Call]):
    def __init__(self, call: Call, findings: list[Findings], where: Frames = ()) -> None:
        self.call, self._findings, self._frames = call, findings, where

    def after(self, record: CallRecord | None) -> None:
        if not record:
            return
        call, error = self.call, record.error
        with call.run.tree.lock:
            for findings in self._findings:
                if error and call.run.least_seconds_left() <= 0:
                    findings.cut_off[_named(call.kind, call.name)] = record.seconds
                elif not (error and (error in _NOT_A_FAILURE or call.run.stopped())):
                    findings.note_ending(call.kind, call.name, error)
                if isinstance(call, ModelCall):
                    findings.note_model_call(call, self._frames, record)
