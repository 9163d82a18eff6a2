"""What one request tells its model: the turns added earlier, back in their places, and a new one."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.dialects import edits
from loopbound.dialects.request import JsonRequest
from loopbound.features.notes.additions import Addition
from loopbound.features.notes.budget_note import Note, note_for
from loopbound.features.notes.said import Said
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.values.prompt import Reply

_ABOUT_BINDING = re.compile(rb"signature|bound to|different conversation|cannot be modified")


class AddedTurns(Hooks[ModelCall]):
    _found: Sequence[Addition] = ()  # earlier additions that belong in this request
    _noticed: Sequence[RunState] = ()  # the runs whose notices this try has
    _notices: tuple[str, ...] = ()  # taken from the runs by an earlier try
    _note: Note | None = None
    _added: Addition | None = None
    _withdrew_note = False

    def __init__(self, call: ModelCall, said: Said) -> None:
        assert call.editable
        self.call, self._given, self._said = call, call.editable, said
        said.has_tools |= call.prompt.offers_tools
        if said.additions.kept and not call.prompt.continues:
            with call.run.tree.lock:
                self._found = said.additions.found_in(self._history)

    @cached_property
    def _history(self) -> Sequence[Any]:
        return edits.history(self._given)

    def edit(self, request: JsonRequest) -> JsonRequest:
        if stale := self._said.stale_thinking:
            request = edits.without_thinking(request, stale)
        if self._found:
            request = edits.with_turns(request, [(each.place, each.text) for each in self._found])
        return request

    def before(self) -> None:
        """Choose the turn to append. Nothing is used up until the call has its hold."""
        call, waiting = self.call, self._said.notices
        if waiting or self._noticed or self._notices or call.run.bounds.tells_model:
            noticed = {run: text for run in call.run.chain if (text := waiting.get(run))}
            self._noticed, self._texts = [*noticed], (*self._notices, *noticed.values())
            self._note = None if call.last_of else self._note or self._note_due()
            call.added_turn = "\n\n".join([*self._texts, self._note.text] if self._note else self._texts)

    def _note_due(self) -> Note | None:
        prompt, said, run = self._given.prompt, self._said, self.call.run
        if not run.bounds.tells_model or self._withdrew_note or prompt.model in said.no_notes_for:
            return None
        # A one-shot prompt, or a selector's or summariser's beside an agent, has no plan to change.
        is_conversation = prompt.continues or len(self._history) > 2
        if not (prompt.offers_tools or (is_conversation and not said.has_tools)):
            return None
        told = said.told if prompt.continues else {each.topic for each in self._found}
        return note if (note := note_for(run)) and note.topic not in told else None

    def on_hold(self) -> None:
        call, additions = self.call, self._said.additions
        if not (call.added_turn or self._added):
            return
        self._notices = self._texts
        with call.run.tree.lock:
            for run in self._noticed:
                self._said.notices.pop(run, None)
            if self._added:
                additions.withdraw(self._added)
            if call.added_turn and not self._given.prompt.continues:
                self._added = additions.add(
                    self._history, call.added_turn, self._note.topic if self._note else ""
                )

    def should_resend(self, status: int, content: bytes) -> bool:
        """Claude ties its thinking to the turns before it, which an earlier run may have added to."""
        if status != 400 or b"thinking" not in content or not _ABOUT_BINDING.search(content):
            return False
        stale = edits.signatures(self._given) - self._said.stale_thinking
        self._said.stale_thinking = self._said.stale_thinking | stale
        return bool(stale)

    def undo_edit(self, status: int) -> bool:
        had_note, self._note = bool(self._note), None
        self._withdrew_note |= had_note
        return had_note

    def on_reply(self, reply: Reply) -> None:
        """A reply proves that any earlier error was about the note."""
        if self._note:
            self._said.told.add(self._note.topic)
        if self._withdrew_note:
            self._said.no_notes_for.add(model := self._given.prompt.model)
            text = f'"{model}" was not told what is left, since its provider turned down the budget note.'
            events.warn(self.call.run, f"tell_model:{model}", text)
