"""Keep back, from each ordinary call, what the run's wrap-up will need."""

from collections.abc import Callable

from loopbound.calls.accounts import RunAccount
from loopbound.values.amounts import Amounts

LEAST_TOKENS = 256
"""The least room for a reply that has to be whole. A longer reply so far raises it."""
_USUAL_TOKENS = 4096
_SPARE, _SPARE_IF_SET = 4, 2
"""The answer may take one of this many parts of a bound. It may take more if `reply_tokens` asks for it."""
_TURN_TOKENS = 200
"""The closing turn, and what a provider adds around it."""

WorstCase = Callable[[int, int], Amounts]
"""Gives the worst case of a request, from its input tokens and its output cap."""


def keeping_room(
    account: RunAccount, worst_case: WorstCase, input_tokens: int, reply: int, most: int, calls: int
) -> RunAccount:
    """`reply` is the longest that this call's reply is likely to be, and `most` the longest allowed."""
    is_set = account.run.bounds.reply_ceiling is not None
    answer = wanted = most if is_set else min(_USUAL_TOKENS, most)
    for limit, cost in zip(account.account.limits[2:], worst_case(0, answer)[2:], strict=True):
        if limit is not None and cost:
            answer = min(answer, wanted * limit // (_SPARE_IF_SET if is_set else _SPARE) // cost)
    # The wrap-up carries this request, this reply, and tool results of unknown size.
    carried = input_tokens * 5 // 4 + reply + _TURN_TOKENS
    return account.keeping(worst_case(carried, max(answer, reply))._replace(model_calls=calls))
