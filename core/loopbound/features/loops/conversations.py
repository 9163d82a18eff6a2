"""Follow a conversation whose history is trimmed, or replaced by a summary."""

import json
from collections.abc import Sequence

from loopbound.features.loops.progress import remember
from loopbound.values.prompt import Prompt, Reply, ToolResult

_MOST_KEPT = 256
_QUOTE = 60
_UNDER_WAY = 2
"""The replies after which a conversation is more than a router's question and its retry."""


class Conversations:
    """A request that rewrites its history comes with a new id. This finds the id that it began with."""

    def __init__(self) -> None:
        self._askers: dict[str, int | None] = {}
        self._began_as: dict[int, int] = {}
        """For an id that goes on an earlier conversation, that conversation."""
        self._sizes: dict[int, int] = {}
        """The size of each conversation's latest request."""
        self._replies: dict[int, int] = {}
        self._is_at_server: dict[int, bool] = {}
        """Whether a conversation's latest request went on from a history that the server keeps."""
        self._newest = self._restarts = 0
        self._working: int | None = None
        """The conversation whose model was last seen to ask for tools, until it gives its answer."""
        self._aside = ""
        """A line of the latest reply that may be a summary."""

    def is_aside(self, prompt: Prompt | None) -> bool:
        """Whether a request may ask for a summary: it offers no tools, amid an agent's work."""
        return self._working is not None and bool(prompt and prompt.text and not prompt.offers_tools)

    def asks_again(self, conversation: int, prompt: Prompt | None) -> bool:
        """Whether a request is its conversation's latest one over again."""
        if not (prompt and prompt.text) or prompt.continues:
            return False
        # A conversation's requests only add to one another, so two of one size are equal.
        before, size = self._sizes.get(conversation), len(prompt.text)
        remember(self._sizes, conversation, size, _MOST_KEPT)
        return before == size

    def under_way(self, conversation: int) -> int | None:
        """The id that a conversation began with, if it is under way."""
        began_as = self._began_as.get(conversation, conversation)
        return began_as if self._replies.get(began_as, 0) >= _UNDER_WAY else None

    def follow(
        self, conversation: int, reply: Reply, results: Sequence[ToolResult], is_aside: bool, continues: bool
    ) -> tuple[int, bool]:
        """The first request to answer a reply's calls goes on its conversation, however it was trimmed.

        Returns that conversation, and whether it was under way. `continues` says that the server keeps it.
        """
        self._newest = max(self._newest, conversation)
        for result in results:
            if (asker := self._askers.get(result.id)) is not None:
                self._askers[result.id] = None
                if asker != conversation:
                    remember(self._began_as, conversation, asker, _MOST_KEPT)
        began_as = self._began_as.get(conversation, conversation)
        if not (continues or results) and self._is_at_server.get(began_as):
            # A history at the server never replaces its first request, so a fresh start comes with its id.
            self._restarts += 1
            remember(self._began_as, conversation, -self._restarts, _MOST_KEPT)
        conversation = self._began_as.get(conversation, conversation)
        replies = self._replies.get(conversation, 0)
        remember(self._replies, conversation, replies + 1, _MOST_KEPT)
        remember(self._is_at_server, conversation, continues, _MOST_KEPT)
        if reply.calls and (id := reply.calls[0].id):
            # An id that a server uses again tells nothing.
            remember(self._askers, id, None if id in self._askers else conversation, _MOST_KEPT)
        if is_aside:
            self._aside = max(reply.text.splitlines(), key=len, default="").strip()[-_QUOTE:]
        else:
            self._working, self._aside = conversation if reply.calls else None, ""
        return conversation, replies >= _UNDER_WAY

    def goes_on_from_summary(self, conversation: int, prompt: Prompt) -> bool:
        """Whether a request takes the agent's work up again, with the latest aside for its history."""
        if not (self._aside and prompt.offers_tools and conversation > self._newest) or self._working is None:
            return False
        spellings = (json.dumps(self._aside, ensure_ascii=escaped)[1:-1] for escaped in (False, True))
        if not any(quote.encode(errors="replace") in prompt.text for quote in spellings):
            return False
        remember(self._began_as, conversation, self._working, _MOST_KEPT)
        return True
