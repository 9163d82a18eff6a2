"""What one request tells its model: the turns added earlier, back in their places, and a new one."""

import re

from loopbound.dialects import edits
from loopbound.dialects.request import JsonRequest
from loopbound.features.notes.additions import Addition
from loopbound.features.notes.budget_note import Note, note_for
from loopbound.state import events
from loopbound.state.run import RunState

_ABOUT_BINDING = re.compile(rb"signature|bound to|different conversation|cannot be modified")


class _Learned:
    """What the calls of one tree of runs have found out."""

    def __init__(self, root: RunState) -> None:
        self.stale_thinking: set[str] = set()
        self.no_notes_for: set[str] = set()
        """Models whose provider has turned a note down."""
        self.has_tools = False
        self.told: set[str] = set()
        """The topics that a history on the server has been given."""


class Telling:
    _notices: tuple[str, ...] = ()  # taken from the runs by an earlier try
    _note: Note | None = None
    _added: Addition | None = None
    _withdrew_note = False

    def __init__(self, run: RunState, request: JsonRequest) -> None:
        root, prompt = run.chain[-1], request.prompt
        self._run, self._request, self._additions = run, request, root.messages.additions
        self._learned, self._history = root.attached(_Learned), edits.history(request)
        self._learned.has_tools |= prompt.offers_tools
        self._noticed: dict[RunState, str] = {}
        self._text = ""
        with run.tree.lock:
            self._found = [] if prompt.continues else self._additions.found_in(self._history)

    def restored(self) -> JsonRequest:
        request = self._request
        if stale := self._learned.stale_thinking:
            request = edits.without_thinking(request, stale)
        if self._found:
            request = edits.with_turns(request, [(each.place, each.text) for each in self._found])
        return request

    def turn(self, closing: str | None) -> str | None:
        """The turn to append. Nothing is used up until it is `sent`."""
        self._noticed = {run: run.messages.notice for run in self._run.chain if run.messages.notice}
        self._note = None if closing else self._note or self._note_due()
        notes = [self._note.text] if self._note else []
        self._text = "\n\n".join([*self._notices, *self._noticed.values(), *notes])
        return "\n\n".join(filter(None, (self._text, closing))) or None

    def _note_due(self) -> Note | None:
        prompt, learned = self._request.prompt, self._learned
        if not self._run.bounds.tells_model or self._withdrew_note or prompt.model in learned.no_notes_for:
            return None
        # A one-shot prompt, or a selector's or summariser's beside an agent, has no plan to change.
        is_conversation = prompt.continues or len(self._history) > 2
        if not (prompt.offers_tools or (is_conversation and not learned.has_tools)):
            return None
        told = learned.told if prompt.continues else {each.topic for each in self._found}
        return note if (note := note_for(self._run)) and note.topic not in told else None

    def sent(self) -> None:
        self._notices += tuple(self._noticed.values())
        for run in self._noticed:
            run.messages.set_notice(None)
        topic = self._note.topic if self._note else ""
        with self._run.tree.lock:
            if self._added:
                self._additions.withdraw(self._added)
            if self._text and not self._request.prompt.continues:
                self._added = self._additions.add(self._history, self._text, topic)
                self._run.tree.note_added_turn()

    def was_accepted(self) -> None:
        prompt = self._request.prompt
        if self._note:
            self._learned.told.add(self._note.topic)
        if self._withdrew_note:
            self._learned.no_notes_for.add(prompt.model)
            text = (
                f'"{prompt.model}" was not told what is left, since its provider turned down the budget note.'
            )
            events.warn(self._run, f"tell_model:{prompt.model}", text)

    def withdraws_note(self) -> bool:
        """After an error. Returns whether there was a note to leave out."""
        had_note, self._note = bool(self._note), None
        self._withdrew_note |= had_note
        return had_note

    def drops_stale_thinking(self, error: bytes) -> bool:
        """Claude ties its thinking to the turns before it, which an earlier run may have added to.

        Returns whether the error is about that, and the next try will have less of that thinking.
        """
        if b"thinking" not in error or not _ABOUT_BINDING.search(error):
            return False
        stale = edits.signatures(self._request) - self._learned.stale_thinking
        self._learned.stale_thinking = self._learned.stale_thinking | stale
        return bool(stale)
