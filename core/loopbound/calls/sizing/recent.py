"""What has lately happened to this process's calls on each account. It shapes their working caps."""

import math
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from loopbound.calls.accounts import RunAccount
from loopbound.values.newest import Newest

_AWAITED_SECONDS, _WAIT_SECONDS, _LOSS_SECONDS, _REPLY_SECONDS = 2, 10, 60, 600
"""For how long each kind of news counts."""


class _LongReply(NamedTuple):
    at: float
    tokens: int
    number: int  # tells apart those that are noted together


class _News:
    def __init__(self) -> None:
        self.waited_at = self.lost_at = -math.inf
        self.awaited = -math.inf, 0  # when, and what cap
        self.long_replies: deque[_LongReply] = deque(maxlen=8)

    def still_awaited(self, now: float) -> int:
        at, cap = self.awaited
        return cap if now - at < _AWAITED_SECONDS else 0


class Lately(NamedTuple):
    waited: bool = False
    lost_a_call: bool = False
    longest: int = 0
    second_longest: int = 0
    awaited: int = 0
    """The highest cap that a call is still waiting for."""


_news: Newest[object, _News] = Newest(4096)


def _key(each: RunAccount) -> object:
    return id(each.run.ledger), each.account.run_id, each.account.key


def _news_of(accounts: Iterable[RunAccount]) -> list[_News]:
    return [_news.put(key, _news.get(key) or _News()) for key in map(_key, accounts)]


def note_wait(account: RunAccount, cap: int) -> None:
    """A call that waits says so again each time that it tries."""
    [news] = _news_of([account])
    news.waited_at = now = time.monotonic()
    if cap >= news.still_awaited(now):
        news.awaited = now, cap


def note_loss(accounts: Iterable[RunAccount]) -> None:
    for news in _news_of(accounts):
        news.lost_at = time.monotonic()


def note_long_reply(accounts: Iterable[RunAccount], tokens: int, times: int = 1) -> None:
    replies = [_LongReply(time.monotonic(), tokens, number) for number in range(times)]
    for news in _news_of(accounts):
        news.long_replies += replies


def lately(accounts: Iterable[RunAccount]) -> Lately:
    if not (found := [*filter(None, map(_news.get, map(_key, accounts)))]):
        return Lately()
    now = time.monotonic()
    replies = {reply for news in found for reply in news.long_replies.copy()}
    lengths = sorted((tokens for at, tokens, _ in replies if now - at < _REPLY_SECONDS), reverse=True)
    waited = any(now - news.waited_at < _WAIT_SECONDS for news in found)
    lost_a_call = any(now - news.lost_at < _LOSS_SECONDS for news in found)
    longest, second_longest, *_ = *lengths, 0, 0
    awaited = max(news.still_awaited(now) for news in found)
    return Lately(waited, lost_a_call, longest, second_longest, awaited)
