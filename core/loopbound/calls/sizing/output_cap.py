"""One request's output cap: the range that it may have, and what it means when a reply reaches it."""

from collections.abc import Sequence
from enum import Enum, auto

from loopbound.calls.accounts import RunAccount
from loopbound.calls.hold import Hold
from loopbound.calls.plan import Plan
from loopbound.calls.sizing import recent, server_limits
from loopbound.calls.sizing.fit import Fit, Size
from loopbound.calls.sizing.reserve import Need, Reserved
from loopbound.calls.sizing.working_cap import LOWEST, is_within_share, working_cap
from loopbound.dialects.base import ModelRequest
from loopbound.prices.reply_limits import reply_limit
from loopbound.values.amounts import Amounts

_MOST_COMPLAINTS = 4
_GROWTH = 4
"""A reply that a working cap cut is asked for again with a cap this many times as high."""
_LEAST_ANSWER = 1024
"""A thinking budget is lowered when the cap leaves less than this beside it."""
_LEAST_THINKING = 1024
_ANY = Amounts(1, 0, 1, 1, 1, 1)


class Cut(Enum):
    """What set the cap that cut a reply."""

    BUDGET = auto()
    REPLY_TOKENS = auto()
    PROVIDER = auto()
    WORKING_CAP = auto()


class OutputCap:
    longest = 0
    """The longest reply that is held for."""
    written: int | None = None
    """The cap that the request is sent with, if that is not its own."""
    lowered_by: Fit | None = None
    thinking: int | None = None
    """The thinking budget that it is sent with, if that is not its own."""
    is_unenforced = False
    """Less is held than the request allows, and its body cannot be changed."""
    _kind: object = None
    _at_least = 0
    _too_low = 0  # a cap that the end of a budget set, and that cut the reply
    _complaints = 0
    _provider_most: int | None = None  # from a complaint about this very request

    def __init__(self, request: ModelRequest, server: str, plan: Plan, ceiling: int | None) -> None:
        prompt = request.prompt
        self._request, self._server, self._plan = request, server, plan
        self._limit = reply_limit(prompt.model)
        self._own = 0 if prompt.embedding else self._limit.most if prompt.cap is None else prompt.cap
        self._ceiling = ceiling and max(ceiling, prompt.least_cap)
        self.quirks = server_limits.of(server, prompt.model) if server_limits.known else server_limits.NONE

    def need(self, size: Size, accounts: Sequence[RunAccount], *, is_last: bool) -> Need:
        prompt, plan = self._request.prompt, self._plan
        most = min(self._own, self._ceiling or self._own)
        self._can_write = not prompt.signed and (
            not self.quirks.without or self._request.takes_cap(self.quirks.without)
        )
        accepted = self._server_most() if self.quirks.most_cap else None
        if accepted and (most < self._own or (prompt.cap is not None and prompt.cap_ignored)):
            most = min(most, accepted)
        least = min(max(prompt.least_cap, self._too_low + 1), most)
        if plan.holding == "none":
            return Need(lambda cap: Amounts._make(map(min, size(cap), _ANY)), most, most, nominal=True)
        if prompt.thinking:
            self.thinking = plan.thinking.get((prompt.model, prompt.thinking))
            least = min(max(least, (self.thinking or 0) + 16), most)
        if not (plan.may_limit_spend and self._can_write and most > least):
            return Need(size, least, most)
        is_guess = not accepted and prompt.cap is None and most == self._own
        self._kind = prompt.model, most
        needs_no_share = most <= LOWEST or plan.traffic.had_ample_room.pop(self._kind, False)
        if needs_no_share or plan.holding == "worst" or not prompt.repeatable or is_last or self._ceiling:
            return Need(size, least, most, self._limit.accepted if is_guess else accepted)
        lately = recent.lately(accounts)
        if is_guess and max(lately.longest, self._at_least) < self._limit.accepted:
            accepted = self._limit.accepted
        at_least = max(
            least, self._at_least, prompt.thinking and (self.thinking or prompt.thinking) + LOWEST // 2
        )
        calls = plan.traffic.side_by_side()
        working = working_cap(lately, at_least, calls, streamed=self._request.streamed)
        if accepted and accepted < working.lowest:  # better to send the request as it is, if that fits
            return Need(size, least, most, accepted)
        self._situation = prompt.model, self._request.streamed, calls > 1
        first = plan.traffic.last_caps.get(self._situation, working.usual) if plan.limits_spend else most
        return Need(size, least, most, accepted, working, max(first, working.lowest))

    def at_least(self, need: Need, tokens: int) -> Need:
        """`need`, with room for a reply of this length, as far as the server accepts such a cap."""
        return need._replace(least=max(need.least, min(tokens, self._server_most() or tokens)))

    def _server_most(self) -> int | None:
        if self._provider_most or self._at_least:
            return self._provider_most
        return self.quirks.cap_for(len(self._request.prompt.text))

    def take(self, need: Need, reserved: Reserved, hold: Hold) -> None:
        """Note the cap that a hold was granted for."""
        prompt, traffic, cap = self._request.prompt, self._plan.traffic, reserved.cap
        self.longest, self.lowered_by = cap, reserved.lowered_by
        self.written = cap if cap < self._own and self._can_write else None
        self.is_unenforced = cap < self._own and not self._can_write
        if self._kind and cap == need.most and is_within_share(hold.amounts, hold.balances):
            traffic.had_ample_room[self._kind] = True
        if need.working:
            traffic.last_caps[self._situation] = cap
        if (
            prompt.thinking
            and self.lowered_by
            and not self.thinking
            and cap < prompt.thinking + _LEAST_ANSWER
        ):
            # Each change drops the provider's cache, so choose one that will fit until little is left.
            # A power of two is likely to be the choice of a tenant's next run as well.
            lower = min(1 << (max(cap // 5, _LEAST_THINKING).bit_length() - 1), prompt.thinking)
            self.thinking = self._plan.thinking.setdefault((prompt.model, prompt.thinking), lower)

    def heed(self, cap: int | None, status: int, content: bytes) -> bool:
        """Returns whether an error is about something that loopbound added, and the next try will differ."""
        from loopbound.dialects.rejections import rejection

        found = rejection(self._request, cap, status, content)
        if not found or self._complaints == _MOST_COMPLAINTS:
            return False
        self._complaints += 1
        if found.lower_cap is None:
            self.quirks = self.quirks._replace(without=self.quirks.without | {found.field})
        else:
            self._provider_most, size = found.lower_cap, len(self._request.prompt.text)
            self.quirks = self.quirks._replace(
                most_cap=found.lower_cap, prompt_bytes=size * found.depends_on_prompt
            )
        return True

    def was_accepted(self) -> None:
        """An error can name a field by chance, so what it taught is kept only once the request has worked."""
        if self._complaints:
            server_limits.remember(self._server, self._request.prompt.model, self.quirks)

    def note_cut(self) -> Cut:
        """A reply has reached the cap that was written. Returns what had set that cap."""
        if self.lowered_by:
            return Cut.BUDGET
        if self.written == self._provider_most:
            return Cut.PROVIDER
        if self.quirks.most_cap:  # the server may take more by now, so the next request finds out
            forgotten = self.quirks._replace(most_cap=None)
            server_limits.remember(self._server, self._request.prompt.model, forgotten)
        can_grow = self._plan.holding == "fitted" and self._request.prompt.repeatable
        return Cut.WORKING_CAP if can_grow and self.written != self._ceiling else Cut.REPLY_TOKENS

    def needs_more(self) -> None:
        self._too_low = self.written or 0
        self.grow()

    def grow(self) -> None:
        self._at_least = (self.written or 0) * _GROWTH
