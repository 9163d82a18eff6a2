"""What a run saves so that it can be resumed: its loop detector's memory, and the turns that it has added."""

import json

from loopbound.features.notes.additions import Addition
from loopbound.state.run import RunState


def dump(run: RunState) -> str | None:
    detector = run.detector.dump() if run.detector else None
    if not (added := run.messages.additions.kept):
        return detector
    return json.dumps(json.loads(detector or "{}") | {"additions": added})


def load(run: RunState, text: str) -> None:
    saved = json.loads(text)
    if run.detector and "version" in saved:
        run.detector.load(text)
    if added := saved.get("additions"):
        run.messages.additions.kept = [Addition(*each) for each in added]
        run.tree.note_added_turn()
