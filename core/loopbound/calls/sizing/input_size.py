"""An upper bound on one request's input tokens, made tighter when a loose one would be in the way."""

from collections.abc import Callable

from loopbound.calls.sizing import known_prompts, server_limits
from loopbound.dialects.base import ModelRequest
from loopbound.state.effects import Routine
from loopbound.state.prompt_memory import SEAM, PromptMemory
from loopbound.values.newest import Newest
from loopbound.values.prompt import Prompt, Reply

Ask = Callable[[str, bytes], Routine[tuple[int, bytes] | None]]
"""Posts a body to a path of the request's own server. Gives the status and the content, or None."""

AN_ESTIMATE = (
    "an estimate of a token a byte, often four times too high, since its server gave no count; to use the "
    "model's tokenizer, add Budget(token_counter=lambda request: len(tokenizer.encode(str(request))))"
)
HIDDEN_INPUT = 10_000
"""What is allowed for input that a request does not show, while its output cap is chosen."""

_BYTES_PER_TOKEN = 3
"""For a fair guess. Prose and code have 4 to 5, and Chinese 2 to 4."""
_LEAST_DOUBT = 256
_NO_SUCH_ENDPOINT = (404, 405, 501)

_kept: Newest[int, int] = Newest(8192)
"""The tokens of each history and item that a server keeps, by a hash of the server, the model and its id."""


class InputSize:
    _digest: known_prompts.Digest | None = None
    _may_ask = True
    is_counted = False

    def __init__(self, request: ModelRequest, server: str, memory: PromptMemory, *, is_limited: bool) -> None:
        """`is_limited` says that some bound may depend on it."""
        prompt = request.prompt
        self._request, self._where, self._memory = request, (server, prompt.model), memory
        self.hidden = prompt.hidden
        """Why `estimate` is no upper bound, as a clause."""
        if prompt.continues or prompt.kept_items:
            self._recall(prompt)
        estimate = memory.estimate(prompt)
        if self.hidden:
            estimate = estimate._replace(tokens=estimate.tokens + HIDDEN_INPUT)
        elif (
            estimate.loose
            and is_limited
            and len(prompt.text) >= known_prompts.LEAST_BYTES
            and not prompt.embedding
        ):
            self._digest = known_prompts.digest(prompt)
            estimate = known_prompts.tighten(estimate, prompt, self._digest)
        self.estimate = estimate

    def _recall(self, prompt: Prompt) -> None:
        """Write into the prompt the sizes of what the server keeps, where earlier replies gave them."""
        if prompt.continues and prompt.history_tokens is None:
            prompt.history_tokens = _kept.get(hash((self._where, prompt.history_id)))
            if prompt.history_tokens is None:
                self.hidden = self.hidden or "it continues a history that the server keeps"
        sizes = [_kept.get(hash((self._where, item))) for item in prompt.kept_items]
        if None in sizes:
            prompt.hidden = self.hidden = self.hidden or "it refers to items that the server keeps"
        else:
            prompt.extra_input, prompt.kept_items = prompt.extra_input + sum(filter(None, sizes)), []

    @property
    def doubt(self) -> int:
        """By how much the bound is likely to be too high."""
        return (self.estimate.tokens - self.estimate.known) * (_BYTES_PER_TOKEN - 1) // _BYTES_PER_TOKEN

    @property
    def is_mostly_bytes(self) -> bool:
        """Whether most of the bound is a token a byte, and not a provider's figure."""
        return self.estimate.tokens > 2 * self.estimate.known

    def can_reveal(self) -> bool:
        """Whether a count may yet bound its hidden input. None covers what a hosted tool will find."""
        prompt = self._request.prompt
        return bool(self.hidden) and self._may_ask and prompt.passes == 1 and not prompt.unbounded

    def ask_provider(self, ask: Ask, *, is_refused: bool = False) -> Routine[bool]:
        """Use the provider's free counting endpoint, once. Returns whether the call should be sized anew."""
        reveals = self.can_reveal()
        is_worth_it = self.doubt >= _LEAST_DOUBT or (is_refused and self.is_mostly_bytes)
        if not (self._may_ask and is_worth_it):
            return False
        self._may_ask = False
        count = yield from self._count(ask)
        if count is None or (count >= self.estimate.tokens and not self.hidden):
            return reveals
        self.know(count)
        if reveals:
            self.hidden = None
        return True

    def _count(self, ask: Ask) -> Routine[int | None]:
        request, known = self._request, server_limits.of(*self._where)
        if known.cannot_count or request.prompt.signed:
            return None
        if not ((counting := request.counting()) and (answer := (yield from ask(*counting)))):
            return None
        status, content = answer
        count = request.read_count(content) if status == 200 else None
        if status in _NO_SUCH_ENDPOINT or (status == 200 and count is None):
            server_limits.remember(*self._where, known._replace(cannot_count=True))
        return count and count + 2 * SEAM  # Anthropic says that its count can be a little off

    def know(self, tokens: int) -> None:
        self.estimate, self._may_ask = self.estimate._replace(tokens=tokens, loose=False, known=tokens), False
        self.is_counted = True

    def learn(self, reply: Reply, *, has_added_turn: bool) -> None:
        used = reply.tokens
        reported = used.input if used and not has_added_turn else None
        self._memory.learn(self._request.prompt, self.estimate, reported)
        if self._digest and reported:
            known_prompts.learn(self._digest, reported)
        if used and reply.id and not reply.media:
            _kept.put(hash((self._where, reply.id)), used.input + used.output)
            for item in filter(None, reply.kept_items):
                _kept.put(hash((self._where, item)), used.output)
