"""Gemini 4 spreads a long answer over several requests, which a continuation token joins.

Its output cap is the total over all of them. The rest of loopbound sizes one request at a time, so
`Continuation` turns that total into this request's cap, and back.
"""

from typing import NamedTuple

from loopbound.dialects.inputs import Inputs
from loopbound.dialects.shapes import string
from loopbound.values.newest import Newest
from loopbound.values.prompt import Reply

MOST_PLAIN, MOST_STREAMED = 32_768, 65_536
"""The longest output of one request."""


class _SoFar(NamedTuple):
    written: int
    context: int
    """The prompt and what has been written, which the next request is billed for as input."""


_by_token: Newest[int, _SoFar] = Newest(1024)


class Continuation:
    """One request's place in an answer."""

    written = 0

    def __init__(self, inputs: Inputs, token: object, most: int) -> None:
        prompt = inputs.prompt
        if token := string(token):
            prompt.repeatable = False
            so_far = _by_token.get(hash(token))
            inputs.continuation(token, so_far.context if so_far else None)
            if so_far:
                self.written = so_far.written
            else:
                prompt.rejects_cap = True  # any total might be below what has been written
        if "gemini-4" in prompt.model:
            prompt.cap = max(min((prompt.cap or self.written + most) - self.written, most), 1)

    def note(self, reply: Reply, token: object) -> Reply:
        """Take in the request's reply, and the token that continues it, if any."""
        if (token := string(token)) and (used := reply.tokens):
            _by_token.put(hash(token), _SoFar(self.written + used.output, used.input + used.output))
            reply.goes_on = not reply.cut
        return reply
