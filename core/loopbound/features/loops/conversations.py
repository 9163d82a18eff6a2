"""Follow a conversation whose history is trimmed, or replaced by a summary."""

import json
from collections.abc import Sequence

from loopbound.features.loops.progress import remember
from loopbound.values.prompt import Prompt, Reply, ToolResult

_MOST_KEPT = 256
_QUOTE = 60


class Conversations:
    """Knows a conversation by its first thread. A request that rewrites the history starts another thread."""

    def __init__(self) -> None:
        self._askers: dict[str, int | None] = {}
        self._began_as: dict[int, int] = {}
        """For a thread that goes on an earlier conversation, that conversation."""
        self._newest = 0
        self._working: int | None = None
        """The conversation whose model was last seen to ask for tools, until it gives its answer."""
        self._aside = ""
        """A line of the latest reply that may be a summary."""

    def is_aside(self, reply: Reply, prompt: Prompt | None) -> bool:
        """Whether a reply may be a summary: it was asked for with no tools, amid an agent's work."""
        return (
            self._working is not None
            and not reply.calls
            and bool(prompt and prompt.text and not prompt.offers_tools)
        )

    def follow(self, thread: int, reply: Reply, results: Sequence[ToolResult], is_aside: bool) -> int:
        """The first request to answer a reply's calls goes on its conversation, however it was trimmed."""
        self._newest = max(self._newest, thread)
        for result in results:
            if (asker := self._askers.get(result.id)) is not None:
                self._askers[result.id] = None
                if asker != thread:
                    remember(self._began_as, thread, asker, _MOST_KEPT)
        thread = self._began_as.get(thread, thread)
        if reply.calls and (id := reply.calls[0].id):
            # An id that a server uses again tells nothing.
            remember(self._askers, id, None if id in self._askers else thread, _MOST_KEPT)
        if is_aside:
            self._aside = max(reply.text.splitlines(), key=len, default="").strip()[-_QUOTE:]
        else:
            self._working, self._aside = thread if reply.calls else None, ""
        return thread

    def goes_on_from_summary(self, thread: int, prompt: Prompt) -> bool:
        """Whether a request takes the agent's work up again, with the latest aside for its history."""
        if not (self._aside and prompt.offers_tools and thread > self._newest) or self._working is None:
            return False
        spellings = (json.dumps(self._aside, ensure_ascii=escaped)[1:-1] for escaped in (False, True))
        if not any(quote.encode(errors="replace") in prompt.text for quote in spellings):
            return False
        remember(self._began_as, thread, self._working, _MOST_KEPT)
        return True
