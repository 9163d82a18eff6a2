"""Say something to a run's model, and keep it in its place in each later request."""

import json
from typing import Any

from loopbound.calls.hooks import Hooks
from loopbound.calls.model_call import ModelCall
from loopbound.calls.plugin import Plugin
from loopbound.features.notes.added_turns import AddedTurns
from loopbound.features.notes.additions import Addition
from loopbound.features.notes.said import Said
from loopbound.state.run import RunState


class Notes(Plugin):
    """An outermost run keeps it for all below. Any feature may have something to `tell`."""

    def __init__(self, run: RunState) -> None:
        self.run, self.said = run, Said(run.key)

    @staticmethod
    def is_wanted(run: RunState) -> bool:
        return run.parent is None

    def for_model(self, call: ModelCall) -> Hooks[ModelCall] | None:
        return AddedTurns(call, self.said) if call.editable else None

    def save(self) -> str | None:
        return json.dumps({"additions": kept}) if (kept := self.said.additions.kept) else None

    def load(self, saved: dict[str, Any]) -> None:
        self.said = Said(self.run.key)
        self.said.additions.kept = [Addition(*each) for each in saved.get("additions", ())]


def tell(run: RunState, text: str) -> None:
    """Append a turn to the next request of this run that is admitted."""
    notes = next(each for each in run.plugins if isinstance(each, Notes))
    notes.said.notices[run] = text
