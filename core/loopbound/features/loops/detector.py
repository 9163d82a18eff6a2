"""Loop detection: joins replies, tool runs and shown results into steps, and has the rules judge them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Literal

from pydantic import AliasChoices, Field, TypeAdapter

from loopbound.features.loops.branches import UNKNOWN, Branches, Origin
from loopbound.features.loops.conversations import Conversations
from loopbound.features.loops.news import News
from loopbound.features.loops.progress import Loop, NoProgress, Result, SameCall, Step, remember
from loopbound.features.loops.results import returned, shown
from loopbound.features.loops.wordings import Wordings
from loopbound.values.fingerprints import fingerprint
from loopbound.values.prompt import Prompt, Reply, ToolResult
from loopbound.values.repeats import Repeats

_MOST_OPEN = 256
_STATES_KEPT = 16
_SAMPLES = 16
"""How many samples may bring nothing new, for each repeat that `limit` allows."""


@dataclass(slots=True)
class _Memory:
    """All that is saved with a run."""

    version: Literal[1]
    default: NoProgress
    plain: SameCall
    turn: int = 0
    conversation: Annotated[str, Field(validation_alias=AliasChoices("conversation", "scope"))] = ""
    """That of the latest reply; empty until there is one. Runs that are stored may call it `scope`."""
    size: int = 0
    """How many tool calls the latest turn has."""
    started: int = 0
    """The latest turn of which a tool was let through."""
    forgiven: int = 0
    waiting: list[Step] = field(default_factory=list)
    """Asked for and not running, with no result shown to the model yet."""
    states: dict[str, None] = field(default_factory=dict)
    loop: Loop | None = None
    """Found, and to be reported before the next step unless something new turns up first."""


@cache
def _saved() -> TypeAdapter[_Memory]:
    return TypeAdapter(_Memory)


def _is_empty(reply: Reply) -> bool:
    """A reply with no text may also be an image or a sound, or one that was not understood."""
    if reply.media or not reply.tokens:
        return False
    return not any(unit.startswith("output_") and "reasoning" not in unit for unit, _ in reply.tokens.extra)


class Detector:
    """Watches one run. The caller serialises its calls."""

    def __init__(self, repeats: Repeats, polling: Callable[[str], bool], key: bytes) -> None:
        """`key` keys the hashes that are saved."""
        self._settings, self._hash_key = repeats, key
        self._volatile = frozenset(repeats.volatile)
        self._polling, self._heeds_results = polling, not repeats.ignore_results
        self._running: list[tuple[str, Step]] = []
        self._key = Wordings(repeats, key).key
        self._conversations, self._branches = Conversations(), Branches()
        self._news = News()
        self._samples = 0
        self._before_aside: NoProgress | None = None
        """What the rules knew before replies that may turn out to be a summary."""
        limit, window = repeats.limit, repeats.window
        self._adopt(_Memory(1, NoProgress(limit, window), SameCall(limit, window)))

    def needs_every_request(self) -> bool:
        """Whether `before_model` has anything to do for a request that shows no results."""
        return bool(self._memory.loop or self._before_aside) or self._settings.state is not None

    def before_model(
        self,
        results: Sequence[ToolResult],
        state: object,
        prompt: Prompt | None = None,
        conversation: int = 0,
        origin: Origin = UNKNOWN,
    ) -> Loop | None:
        """Take in what a request shows. Calling this again for one request changes nothing."""
        if self._before_aside and prompt and self._conversations.goes_on_from_summary(conversation, prompt):
            self._forget_summary(self._before_aside, prompt)
        self._see_state(state)
        if results and self._memory.waiting:
            self._see_results(results, prompt)
        if self._memory.loop and prompt and not self._conversations.is_aside(prompt):
            viewer, news = self._conversations.under_way(conversation), self._news
            viewer = viewer and self._branches.of(viewer, origin)
            is_news = news.is_in(prompt.shows) or (viewer and news.is_new_to(viewer, prompt.shows))
            return None if self._heeds_results and is_news else self._memory.loop
        return self._memory.loop

    def after_model(
        self,
        reply: Reply,
        conversation: int,
        solo: bool,
        results: Sequence[ToolResult] = (),
        prompt: Prompt | None = None,
        origin: Origin = UNKNOWN,
    ) -> None:
        """Take in a reply. `results` and `prompt` are those of its request, if that was on the wire."""
        if reply.goes_on and not reply.calls:  # one part of a long answer is no step
            return
        memory, conversations = self._memory, self._conversations
        is_aside = not (self._running or reply.calls) and conversations.is_aside(prompt)
        asks_again = conversations.asks_again(conversation, prompt)
        memory.turn += 1
        continues = bool(prompt and prompt.continues)
        main, was_under_way = conversations.follow(conversation, reply, results, is_aside, continues)
        conversation, is_sample = self._branches.follow(main, origin), False
        branch = self._branch(conversation, solo)
        self._give_up_on(branch, is_aside)
        if asks_again and self._is_known(reply, on_main := self._branch(main, solo)):
            self._samples += 1
            is_sample = self._samples <= _SAMPLES * self._settings.limit
            conversation, branch = main, branch if is_sample else on_main
        else:
            self._samples = 0
        self._before_aside = (self._before_aside or memory.default.copy()) if is_aside else None
        shows = prompt.shows if prompt and self._heeds_results else ()
        is_new_here = was_under_way and self._news.is_new_to(conversation, shows)
        self._news.show(conversation, shows)
        if shows_news := self._news.add(shows) or is_new_here:
            memory.default.progress(keep=memory.turn - 1)
        # A sample is one vote of many, and no step. If a tool then runs for it, that is one.
        steps = [] if is_sample else self._steps_of(reply, branch)
        for step in steps:
            if step.name:
                step.offered = prompt and prompt.setup
            else:
                # A router's retry opens a conversation of its own each time, and yet brings the run nothing.
                step.is_stale = bool(shows) and not (self._news.add([reply.text]) or shows_news)
        memory.conversation, memory.size = branch, 0 if is_sample else len(reply.calls)
        memory.waiting = (memory.waiting + steps)[-_MOST_OPEN:]
        memory.loop = self._judge(steps)

    def before_tool(self, name: str, arguments: object, state: object) -> Loop | None:
        memory = self._memory
        self._see_state(state)
        call = self._key(name, arguments)
        asked = self._asked(name, call)
        step = asked or self._unasked(name, arguments)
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
            call = self._key(name, arguments)
            running = [entry for entry in running if entry[0] == call] or running
        if not running:
            return
        self._running.remove(running[0])
        step, memory = running[0][1], self._memory
        outcome = returned(name, arguments, result, error, self._volatile, self._hash_key)
        if step.id and not (outcome.error or memory.loop):
            # A framework may wrap a result in ids or in its whole state, so wait for what the model is shown.
            step.returned = outcome.forms[0]
            memory.waiting.append(step)
        else:
            self._record(step, outcome)

    def not_run(self, name: str, arguments: object) -> None:
        """The framework held the tool back after all. A later request shows what became of the call."""
        call = self._key(name, arguments)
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
        self._rules = memory.default if self._heeds_results else memory.plain

    def _branch(self, conversation: int, solo: bool) -> str:
        """A reply's conversation, or its branch of that. One branch does not repeat another."""
        if not solo:  # it overlapped another call
            return f"~{self._memory.turn}"
        # The sub-agents of one batch are branches too, also when they run one by one.
        return f"{conversation:x}.{self._running[-1][1].place}" if self._running else f"{conversation:x}"

    def _steps_of(self, reply: Reply, branch: str) -> list[Step]:
        if reply.calls:
            return [
                self._step(each.name, each.arguments, branch, at, each.id)
                for at, each in enumerate(reply.calls)
            ]
        return [self._step("", reply.text.strip(), branch, 0)] if reply.text or _is_empty(reply) else []

    def _is_known(self, reply: Reply, branch: str) -> bool:
        steps = self._steps_of(reply, branch)
        return bool(steps) and all(step.key in self._memory.default.results for step in steps)

    def _forget_summary(self, before: NoProgress, prompt: Prompt) -> None:
        """A summary says again what the run knew, so it is no progress, nor is the request that shows it."""
        self._news.add(prompt.shows)
        memory = self._memory
        memory.default, self._before_aside = before, None
        memory.waiting = [step for step in memory.waiting if step.name]
        self._adopt(memory)

    def _step(self, name: str, arguments: object, conversation: str, place: int, id: str = "") -> Step:
        key = f"{conversation}/{self._key(name, arguments)}"
        return Step(name, key, self._memory.turn, place, id, "", arguments if id else None)

    def _asked(self, name: str, call: str) -> Step | None:
        """Find the request for a tool that is about to run. Its arguments may have been filled in since."""
        named = [step for step in self._memory.waiting if step.name == name and not step.returned]
        exact = [step for step in named if step.key.endswith(call)]
        return max(exact or named, key=lambda step: step.turn, default=None)

    def _unasked(self, name: str, arguments: object) -> Step:
        """Make a step of a tool that no reply was seen to ask for.

        It belongs to the latest reply. With no model, each tool is a turn, unless it overlaps another.
        """
        memory = self._memory
        if not memory.conversation and not self._running and memory.started == memory.turn:
            memory.turn += 1
            memory.size = 0
            if memory.loop:
                return self._step(name, arguments, "", 0)
        step = self._step(name, arguments, memory.conversation, memory.size)
        if not memory.size:
            # The reply's text was only a way to ask for this tool.
            memory.waiting = [waiting for waiting in memory.waiting if waiting.name]
            memory.loop = self._judge([step])
        memory.size += 1
        return step

    def _see_results(self, results: Sequence[ToolResult], prompt: Prompt | None) -> None:
        memory = self._memory
        by_id: dict[str, list[ToolResult]] = {}
        # Where a provider gives no ids, each call of a batch gets all of the batch's results.
        for result in results:
            by_id.setdefault(result.id, []).append(result)
        read: dict[str, Result] = {}
        waiting, memory.waiting = memory.waiting, []
        for step in waiting:
            if not step.name or step.id not in by_id:
                memory.waiting.append(step)
                continue
            if step.id not in read:
                read[step.id] = shown(step, by_id[step.id], prompt, self._volatile, self._hash_key)
            self._record(step, read[step.id])

    def _give_up_on(self, conversation: str, is_aside: bool) -> None:
        """Close the steps that a new reply has overtaken: plain replies, and calls with no result shown."""
        waiting, self._memory.waiting = self._memory.waiting, []
        for step in waiting:
            if step.conversation == conversation or not step.name or (step.returned and not is_aside):
                self._record(step, Result((step.returned,) if step.returned else ()))
            else:
                self._memory.waiting.append(step)

    def _see_state(self, state: object) -> None:
        if self._settings.state is None:
            return
        key = fingerprint("", state, self._volatile, self._hash_key)
        if key not in self._memory.states:
            self._progress()
        remember(self._memory.states, key, None, _STATES_KEPT)

    def _judge(self, steps: list[Step]) -> Loop | None:
        for step in steps:
            if step.name and self._polling(step.name):
                return None
        return self._rules.judge(steps) if self._memory.turn > self._memory.forgiven else None

    def _record(self, step: Step, result: Result) -> None:
        if step.name:
            self._before_aside = None
            if self._polling(step.name):
                # What an agent does between polls, such as sleeping, is part of the wait.
                self._progress()
                return
        new, loop = self._rules.record(step, result)
        if loop and step.turn > self._memory.forgiven:
            self._memory.loop = loop
        elif new:
            self._memory.loop = None

    def _progress(self) -> None:
        self._rules.progress()
        self._memory.loop = self._before_aside = None
