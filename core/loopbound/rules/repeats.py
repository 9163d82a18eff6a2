"""Loop detection: joins replies, tool runs and shown results into steps, and has the rules judge them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from pydantic import TypeAdapter

from loopbound.rules.fingerprints import fingerprint, words
from loopbound.rules.progress import Loop, NoProgress, SameCall, Step, remember
from loopbound.rules.tool_errors import is_error
from loopbound.values.exchange import Reply, ToolResult
from loopbound.values.repeats import Repeats

__all__ = ["Detector", "Loop"]

_MOST_OPEN = 256
_STATES_KEPT = 16


@dataclass(slots=True)
class _Memory:
    """All that is saved with a run."""

    version: Literal[1]
    default: NoProgress
    plain: SameCall
    turn: int = 0
    scope: str = ""
    """The conversation of the latest reply; empty until there is one."""
    size: int = 0
    """How many tool calls the latest turn has."""
    started: int = 0
    """The latest turn of which a tool was let through."""
    forgiven: int = 0
    waiting: list[Step] = field(default_factory=list)
    """Asked for, and neither started nor answered."""
    states: dict[str, None] = field(default_factory=dict)
    loop: Loop | None = None
    """Found, and to be reported before the next step unless something new turns up first."""


@cache
def _saved() -> TypeAdapter[_Memory]:
    return TypeAdapter(_Memory)


class Detector:
    """Watches one run. The caller serialises its calls."""

    def __init__(self, repeats: Repeats, polling: Callable[[str], bool]) -> None:
        self._settings = repeats
        self._volatile = frozenset(repeats.volatile)
        self._polling = polling
        self._running: list[tuple[str, Step]] = []
        self._wordings: dict[str, tuple[str, frozenset[int]]] = {}
        self._askers: dict[str, int | None] = {}
        limit, window = repeats.limit, repeats.window
        self._adopt(_Memory(1, NoProgress(limit, window), SameCall(limit, window)))

    def before_model(self, results: Sequence[ToolResult], state: object) -> Loop | None:
        """Take in the results that a request shows. Calling this again for one request changes nothing."""
        self._see_state(state)
        if results and self._memory.waiting:
            self._see_results(results)
        return self._memory.loop

    def after_model(self, reply: Reply, thread: int, solo: bool, results: Sequence[ToolResult] = ()) -> None:
        """Take in a reply. `results` are those that its request showed."""
        thread = self._follow(thread, reply, results)
        memory = self._memory
        memory.turn += 1
        if not solo:
            # Overlapping calls are branches, and one branch does not repeat another.
            scope = f"~{memory.turn}"
        elif self._running:
            # The sub-agents of one batch are branches too, also when they run one by one.
            scope = f"{thread:x}.{self._running[-1][1].place}"
        else:
            scope = f"{thread:x}"
        self._give_up_on(scope)
        steps = [
            self._step(call.name, self._call(call.name, call.arguments), scope, place, call.id)
            for place, call in enumerate(reply.calls)
        ]
        if not steps and reply.text:
            steps = [self._step("", fingerprint("", reply.text, self._volatile), scope, 0)]
        memory.scope, memory.size = scope, len(reply.calls)
        memory.waiting = (memory.waiting + steps)[-_MOST_OPEN:]
        memory.loop = self._judge(steps)

    def before_tool(self, name: str, arguments: object, state: object) -> Loop | None:
        memory = self._memory
        self._see_state(state)
        call = self._call(name, arguments)
        asked = self._asked(name, call)
        step = asked or self._unasked(name, call)
        # A batch stands or falls as a whole, with its first tool.
        if step.turn > memory.started:
            if memory.loop:
                return memory.loop
            memory.started = step.turn
        if asked:
            memory.waiting.remove(asked)
        self._running.append((call, step))
        del self._running[:-_MOST_OPEN]
        return None

    def after_tool(self, name: str, arguments: object, result: object, error: bool, state: object) -> None:
        self._see_state(state)
        running = [entry for entry in self._running if entry[1].name == name]
        if len(running) > 1:
            call = self._call(name, arguments)
            running = [entry for entry in running if entry[0] == call] or running
        if running:
            self._running.remove(running[0])
            self._record(running[0][1], fingerprint("", result, self._volatile), error)

    def not_run(self, name: str, arguments: object) -> None:
        """The framework held the tool back after all. A later request shows what became of the call."""
        call = self._call(name, arguments)
        if entry := next((each for each in self._running if each[0] == call), None):
            self._running.remove(entry)
            self._memory.waiting.append(entry[1])

    def forgive(self) -> None:
        """Let the refused step go ahead. The loop is reported again if a later turn carries it on."""
        self._memory.loop = None
        self._memory.forgiven = self._memory.turn

    def dump(self) -> str:
        try:
            return _saved().dump_json(self._memory).decode()
        except ValueError:  # a tool's name has a lone surrogate, which pydantic can neither write nor read
            text = json.dumps(_saved().dump_python(self._memory), ensure_ascii=False, default=list)
            return text.encode(errors="replace").decode()

    def load(self, text: str) -> None:
        """Carry on from a dump, under this detector's own settings."""
        memory = _saved().validate_json(text)
        limit, window = self._settings.limit, self._settings.window
        memory.default = replace(memory.default, limit=limit, window=window)
        memory.plain = replace(memory.plain, limit=limit, window=window)
        self._adopt(memory)

    def _adopt(self, memory: _Memory) -> None:
        self._memory = memory
        self._rules = memory.plain if self._settings.ignore_results else memory.default

    def _follow(self, thread: int, reply: Reply, results: Sequence[ToolResult]) -> int:
        """The first request to answer a reply's calls goes on its conversation, however it was trimmed."""
        for result in results:
            if (asker := self._askers.get(result.id)) is not None:
                thread, self._askers[result.id] = asker, None
        if reply.calls and (id := reply.calls[0].id):
            # An id that a server uses again tells nothing.
            remember(self._askers, id, None if id in self._askers else thread, _MOST_OPEN)
        return thread

    def _call(self, name: str, arguments: object) -> str:
        """Hash a call. With `similarity`, a call worded like an earlier one takes that one's hash."""
        call = fingerprint(name, arguments, self._volatile)
        share = self._settings.similarity
        if share is None or not (ours := words(arguments, self._volatile)):
            return call
        for earlier, (tool, theirs) in self._wordings.items():
            if tool == name and len(ours & theirs) / len(ours | theirs) >= share:
                call, ours = earlier, theirs
                break
        remember(self._wordings, call, (name, ours), self._settings.window)
        return call

    def _step(self, name: str, call: str, scope: str, place: int, id: str = "") -> Step:
        return Step(name, f"{scope}/{call}", scope, self._memory.turn, place, id)

    def _asked(self, name: str, call: str) -> Step | None:
        """Find the request for a tool that is about to run. Its arguments may have been filled in since."""
        named = [step for step in self._memory.waiting if step.name == name]
        exact = [step for step in named if step.key.endswith(call)]
        return max(exact or named, key=lambda step: step.turn, default=None)

    def _unasked(self, name: str, call: str) -> Step:
        """Make a step of a tool that no reply was seen to ask for.

        It belongs to the latest reply. With no model, each tool is a turn, unless it overlaps another.
        """
        memory = self._memory
        if not memory.scope and not self._running and memory.started == memory.turn:
            memory.turn += 1
            memory.size = 0
            if memory.loop:
                return self._step(name, call, "", 0)
        step = self._step(name, call, memory.scope, memory.size)
        if not memory.size:
            # The reply's text was only a way to ask for this tool.
            memory.waiting = [waiting for waiting in memory.waiting if waiting.name]
            memory.loop = self._judge([step])
        memory.size += 1
        return step

    def _see_results(self, results: Sequence[ToolResult]) -> None:
        memory = self._memory
        shown: dict[str, list[ToolResult]] = {}
        # Where a provider gives no ids, each call of a batch gets all of the batch's results.
        for result in results:
            shown.setdefault(result.id, []).append(result)
        read: dict[str, tuple[str, bool]] = {}
        waiting, memory.waiting = memory.waiting, []
        for step in waiting:
            if not step.name or step.id not in shown:
                memory.waiting.append(step)
                continue
            if step.id not in read:
                read[step.id] = self._read(shown[step.id])
            self._record(step, *read[step.id])

    def _read(self, results: list[ToolResult]) -> tuple[str, bool]:
        hashes = [fingerprint("", result.content, self._volatile) for result in results]
        error = all(result.is_error or is_error(result.content) for result in results)
        return hashes[0] if len(hashes) == 1 else fingerprint("", hashes), error

    def _give_up_on(self, scope: str) -> None:
        """Close the steps that a new reply has overtaken: plain replies, and calls that never ran."""
        waiting, self._memory.waiting = self._memory.waiting, []
        for step in waiting:
            if step.scope == scope or not step.name:
                self._record(step, "", False)
            else:
                self._memory.waiting.append(step)

    def _see_state(self, state: object) -> None:
        if self._settings.state is None:
            return
        key = fingerprint("", state, self._volatile)
        if key not in self._memory.states:
            self._progress()
        remember(self._memory.states, key, None, _STATES_KEPT)

    def _judge(self, steps: list[Step]) -> Loop | None:
        if self._memory.turn <= self._memory.forgiven or any(self._polls(step) for step in steps):
            return None
        return self._rules.judge(steps)

    def _record(self, step: Step, result: str, error: bool) -> None:
        if self._polls(step):
            # What an agent does between polls, such as sleeping, is part of the wait.
            self._progress()
            return
        new, loop = self._rules.record(step, result, error)
        if loop and step.turn > self._memory.forgiven:
            self._memory.loop = loop
        elif new:
            self._memory.loop = None

    def _polls(self, step: Step) -> bool:
        return bool(step.name) and self._polling(step.name)

    def _progress(self) -> None:
        self._rules.progress()
        self._memory.loop = None
