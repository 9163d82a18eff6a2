"""What a run's plug-ins save so that it can be resumed, as one JSON object."""

import json

from loopbound.state.run import RunState


def dump(run: RunState) -> str | None:
    parts = [text for each in run.plugins if each.run is run and (text := each.save())]
    if len(parts) < 2:
        return parts[0] if parts else None
    return json.dumps({key: value for part in parts for key, value in json.loads(part).items()})


def load(run: RunState, text: str) -> None:
    saved = json.loads(text)
    for each in run.plugins:
        if each.run is run:
            each.load(saved)
