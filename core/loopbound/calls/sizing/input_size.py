"""An upper bound on one request's input tokens, made tighter when a loose one would be in the way."""

from collections.abc import Callable

from loopbound.calls.sizing import known_prompts, server_limits
from loopbound.dialects.base import ModelRequest
from loopbound.state.effects import Routine
from loopbound.state.prompt_memory import SEAM, PromptMemory

Ask = Callable[[str, bytes], Routine[tuple[int, bytes] | None]]
"""Posts a body to a path of the request's own server. Gives the status and the content, or None."""

_BYTES_PER_TOKEN = 3
"""For a fair guess. Prose and code have 4 to 5, and Chinese 2 to 4."""
_LEAST_DOUBT = 256
_NO_SUCH_ENDPOINT = (404, 405, 501)


class InputSize:
    _digest: known_prompts.Digest | None = None
    _may_ask = True
    is_counted = False

    def __init__(self, request: ModelRequest, memory: PromptMemory, *, is_limited: bool) -> None:
        """`is_limited` says that some bound may depend on it."""
        prompt = request.prompt
        self._request, self._memory = request, memory
        estimate = self._memory.estimate(prompt)
        is_long_news = estimate.loose and len(prompt.text) >= known_prompts.LEAST_BYTES
        if is_long_news and is_limited and not (prompt.embedding or prompt.unbounded):
            self._digest = known_prompts.digest(prompt)
            estimate = known_prompts.tighten(estimate, prompt, self._digest)
        self.estimate = estimate

    @property
    def doubt(self) -> int:
        """By how much the bound is likely to be too high."""
        return (self.estimate.tokens - self.estimate.known) * (_BYTES_PER_TOKEN - 1) // _BYTES_PER_TOKEN

    def ask_provider(self, ask: Ask, server: str) -> Routine[bool]:
        """Use the provider's free counting endpoint, once. Returns whether the bound has become lower."""
        request, known = self._request, server_limits.of(server, self._request.prompt.model)
        if not self._may_ask or self.doubt < _LEAST_DOUBT or known.cannot_count or request.prompt.signed:
            return False
        self._may_ask = False
        if not ((counting := request.counting()) and (answer := (yield from ask(*counting)))):
            return False
        status, content = answer
        count = request.read_count(content) if status == 200 else None
        if status in _NO_SUCH_ENDPOINT or (status == 200 and count is None):
            server_limits.remember(server, request.prompt.model, known._replace(cannot_count=True))
        if count is None or count + 2 * SEAM >= self.estimate.tokens:
            return False
        self.know(count + 2 * SEAM)  # Anthropic says that its count can be a little off
        return True

    def know(self, tokens: int) -> None:
        self.estimate, self._may_ask = self.estimate._replace(tokens=tokens, loose=False, known=tokens), False
        self.is_counted = True

    def learn(self, reported: int | None) -> None:
        self._memory.learn(self._request.prompt, self.estimate, reported)
        if self._digest and reported:
            known_prompts.learn(self._digest, reported)
