"""One request's output cap: the range that it may have, and what it means when a reply reaches it."""

from collections.abc import Mapping
from enum import Enum, auto

from loopbound.calls.sizing import lately, server_limits, working_cap
from loopbound.calls.sizing.room import Fit, Need, Room, Size
from loopbound.dialects.base import ModelRequest
from loopbound.prices.reply_limits import reply_limit
from loopbound.state.accounts import RunAccounts
from loopbound.state.tree import Tree

_MOST_REJECTIONS = 4
_GROWTH = 4
"""A reply that a working cap cut is asked for again once a cap this many times as high fits."""
_LEAST_ANSWER = 1024
"""A thinking budget is lowered when the cap leaves less than this beside it."""
_LEAST_THINKING = 1024
_PARTS_OF_A_MINUTE = 8
_TOKENS_LEFT = "x-ratelimit-remaining-tokens"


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
    sent: int | None = None
    """`written`, or the request's own cap where that had to be written again."""
    lowered_by: Fit | None = None
    """Set if the cap takes all that an account has left, or nearly."""
    thinking: int | None = None
    """The thinking budget that it is sent with, if that is not its own."""
    unenforced: str | None = None
    """Why less is held than the request allows, as a clause."""
    first_cap = 0
    """For plug-ins to set: a working cap for the first try, unless replies have lately been longer."""
    _cut_at = 0  # the cap that cut the last try
    _too_low = 0  # the same, if the end of a budget had set it
    _rejections = 0
    _provider_most: int | None = None  # from the rejection of this very request

    def __init__(
        self, request: ModelRequest, server: str, accounts: RunAccounts, ceiling: int | None
    ) -> None:
        prompt = request.prompt
        self._request, self._where, self._accounts = request, (server, prompt.model), accounts
        self._limit = reply_limit(prompt.model)
        self._own = 0 if prompt.embedding else self._limit.most if prompt.cap is None else prompt.cap
        self._ceiling = ceiling and max(ceiling, prompt.least_cap)
        self.server_limits = server_limits.of(*self._where) if server_limits.known else server_limits.NONE
        self.most = min(self._own, self._ceiling or self._own)
        """The highest cap that it may have."""

    def need(self, size: Size, least_reply: int, tree: Tree, *, is_last: bool) -> Need:
        prompt, accounts, most, without = (
            self._request.prompt,
            self._accounts,
            self.most,
            self.server_limits.without,
        )
        self._can_write = not (prompt.signed or prompt.rejects_cap) and (
            not without or self._request.takes_cap(without)
        )
        accepted = self._server_most() if self.server_limits.most_cap else None
        if accepted and (most < self._own or (prompt.cap is not None and prompt.cap_ignored)):
            most = min(most, accepted)
        if accounts.holding == "none":
            return Need(lambda cap: size(min(cap, 1)), most, most)
        if prompt.signed and not (prompt.unbounded or prompt.rejects_cap):
            return Need(size, self._own, self._own)  # it leaves as it is, so all that it allows must fit
        if prompt.thinking:
            self.thinking = accounts.thinking.get((prompt.model, prompt.thinking))
        least_reply = min(least_reply, accepted or least_reply)
        least = min(
            max(
                prompt.least_cap, 0 if is_last else self._too_low + 1, (self.thinking or 0) + 16, least_reply
            ),
            most,
        )
        if not (accounts.may_limit_spend and self._can_write and most > least):
            return Need(size, least, most)
        self._tree, self._lately = tree, lately.of(*self._where) if lately.known else lately.NOTHING
        is_guess = not accepted and prompt.cap is None and most == self._own
        if is_guess and max(self._lately.longest, self._cut_at) < self._limit.accepted:
            accepted = self._limit.accepted
        # Where the server takes only a low cap, it is better to send the request as it is, if that can fit.
        takes_all = accounts.holding == "worst" or is_last or self._ceiling
        is_low = accepted and accepted < working_cap.LOWEST and not self.first_cap
        return Need(
            size, least, most, None if takes_all or is_low else self._pick, accepted, self._cut_at * _GROWTH
        )

    def _pick(self, room: Room) -> tuple[int, int]:
        request, prompt, most = self._request, self._request.prompt, room.need.most
        if self._cut_at:
            return room.need.awaits, most
        if room.is_last_call and not request.streamed:  # no call would be left to ask again with
            return most, most
        at_least = prompt.thinking and (self.thinking or prompt.thinking) + working_cap.LOWEST // 2
        about = room, self._lately, at_least, self._tree.in_flight.count
        if request.streamed or not prompt.repeatable:
            lowest, wanted = working_cap.for_a_stream(*about)
        else:
            lowest, wanted = working_cap.for_a_plain_request(*about, has_own_cap=prompt.cap is not None)
        if self.first_cap:
            first = max(self.first_cap, at_least, 2 * self._lately.longest)
            lowest, wanted = min(lowest, first), min(wanted, first)
        if (rate_cap := self._lately.rate_cap) and wanted < most and prompt.cap is None:
            if room.now.cap == most:
                return most, most
            lowest, wanted = (min(cap, max(rate_cap, self._least_rate_cap)) for cap in (lowest, wanted))
        if waiting := self._tree.short_of_room:  # or new calls would keep going ahead of a cut one's retry
            awaited = max(waiting.copy().values(), default=0)
            return lowest + awaited, max(lowest, min(wanted, (room.now.cap or 0) - awaited))
        return lowest, wanted

    @property
    def _least_rate_cap(self) -> int:
        return working_cap.LOWEST if self._request.streamed else _LEAST_ANSWER

    def note_headers(self, headers: Mapping[str, str]) -> None:
        """OpenAI counts a request's cap against the tokens a minute, so an added one must be small."""
        if _TOKENS_LEFT in headers and (left := headers[_TOKENS_LEFT]).isdecimal():
            before, part = lately.of(*self._where), max(int(left[:12]) // _PARTS_OF_A_MINUTE, 1)
            if before.rate_cap or part < (self.written or 0):
                lately.note(*self._where, before._replace(rate_cap=part))

    def _server_most(self) -> int | None:
        if self._provider_most or self._cut_at:
            return self._provider_most
        return self.server_limits.cap_for(len(self._request.prompt.text))

    def take(self, room: Room) -> None:
        """Note the cap that a hold was granted for."""
        prompt, cap = self._request.prompt, room.cap or 0
        self.longest, self.lowered_by = cap, room.end if room.is_at_end() else None
        self.written = cap if cap < self._own and self._can_write else None
        self.unenforced = 'holds is "none"' if self._accounts.holding == "none" else None
        if min(cap, self.most) < self._own and not self._can_write:
            self.unenforced = "its body is signed" if prompt.signed else "its server takes no output cap"
        if (
            prompt.thinking
            and self.lowered_by
            and not self.thinking
            and cap < prompt.thinking + _LEAST_ANSWER
        ):
            # Each change drops the provider's cache, so choose one that will fit until little is left.
            # A power of two is likely to be the choice of a tenant's next run as well.
            lower = min(1 << (max(cap // 5, _LEAST_THINKING).bit_length() - 1), prompt.thinking)
            self.thinking = self._accounts.thinking.setdefault((prompt.model, prompt.thinking), lower)

    def should_resend(self, status: int, content: bytes) -> bool:
        """Returns whether an error is about something that loopbound added, and the next try will differ."""
        from loopbound.dialects.rejections import rejection

        found, known = rejection(self._request, self.sent, status, content), self.server_limits
        if not found or self._rejections == _MOST_REJECTIONS:
            return False
        if found.this_minute and (self._cut_at or (found.lower_cap or 0) < self._least_rate_cap):
            return False
        self._rejections += 1
        if found.lower_cap is None:
            self.server_limits = known._replace(without=known.without | {found.field})
        elif found.this_minute:
            lately.note(*self._where, lately.of(*self._where)._replace(rate_cap=found.lower_cap))
        else:
            self._provider_most, size = found.lower_cap, len(self._request.prompt.text)
            self.server_limits = known._replace(
                most_cap=found.lower_cap, prompt_bytes=size * found.depends_on_prompt
            )
        return True

    def was_answered(self, whole_reply: int) -> None:
        """`whole_reply` is its length in tokens, or 0 if it was cut."""
        if (
            self._rejections
        ):  # an error can name a field by chance, so this waits until the request has worked
            server_limits.remember(*self._where, self.server_limits)
        if lately.known or whole_reply * 2 > working_cap.USUAL:
            before = lately.of(*self._where)
            if before.lost_a_call or whole_reply * 2 > max(working_cap.USUAL, before.longest * 2):
                lately.note(
                    *self._where, before._replace(lost_a_call=False, longest=max(before.longest, whole_reply))
                )

    def was_lost(self) -> None:
        lately.note(*self._where, lately.of(*self._where)._replace(lost_a_call=True))

    def note_cut(self) -> Cut:
        """A reply has reached the cap that was written. Returns what had set that cap."""
        self._cut_at = self.written or 0
        if self.lowered_by:
            self._too_low = self._cut_at
            return Cut.BUDGET
        if self.written == self._provider_most:
            return Cut.PROVIDER
        if self.server_limits.most_cap:  # the server may take more by now, so the next request finds out
            server_limits.remember(*self._where, self.server_limits._replace(most_cap=None))
        can_grow = self._accounts.holding == "fitted" and self._request.prompt.repeatable
        if not can_grow or self.written == self._ceiling:
            return Cut.REPLY_TOKENS
        if self._request.streamed:  # the caller's retry then waits for a higher cap
            longer = {"stream_cut_at": self._cut_at, "longest": self._cut_at, "rate_cap": 0}
            lately.note(*self._where, lately.of(*self._where)._replace(**longer))  # type: ignore[arg-type]
        return Cut.WORKING_CAP
