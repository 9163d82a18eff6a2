"""End a streamed reply that keeps saying the same thing."""

from loopbound.calls.actions import stop_or_warn
from loopbound.dialects.base import StreamReader
from loopbound.features.loops.passages import Passages
from loopbound.state.run import RunState
from loopbound.values.outcome import Stop

CHECK_EVERY = 16 * 1024
"""Bytes of a stream between two looks at its text. A short stream is never looked at."""


class PassageWatch:
    def __init__(self, run: RunState, reader: StreamReader) -> None:
        self._reader = reader
        self._watched = [
            (each, repeats.limit, Passages(repeats.limit))
            for each in run.chain
            if (repeats := each.bounds.repeats)
        ]

    def stops_a_run(self) -> bool:
        """Look at the latest text. The caller has half a reply, so it is too late to wrap up or to ask."""
        text = self._reader.new_text()
        for run, limit, passages in self._watched if text else ():
            if loop := passages.add(text):
                detail = f"Stopped in a loop. {loop.detail} If that was meant, change Budget(repeats=...)."
                if stop_or_warn(run, Stop(bound="repeats", limit=limit, used=loop.count, detail=detail)):
                    return True
        return False
