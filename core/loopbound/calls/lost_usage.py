"""The charge for a request whose usage was never reported.

One blip must cost cents, and a loop of timeouts must stay under the cap. So the charge is the hold, unless
something shows that the bill is lower.
"""

import time
from operator import gt

from loopbound.calls.charges import charge_for
from loopbound.calls.late_usage import Estimated
from loopbound.calls.model_call import ModelCall
from loopbound.prices.unseen_output import bills_a_closed_stream, may_reason_unseen
from loopbound.state import events
from loopbound.state.accounts import accounts_of
from loopbound.state.effects import Routine
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.prompt import Reply, Tokens

_MAY_BE_BILLED = (504, 524)
"""A gateway gave up waiting, while the model behind it may have gone on."""
_LEAST_OUTPUT = 2_000
"""The least that a stream which ends early is taken to have produced, unseen reasoning included."""
_TOKENS_PER_SECOND = 250
_BYTES_PER_TOKEN = 3
_MOST_UNANSWERED = 1000


def after_status(call: ModelCall, status: int) -> Routine[object]:
    """Settle a try that ended in a status and no reply."""
    if 300 <= status < 400:  # the request that follows a redirect is the call
        return call.settle(None)
    return after_error(call, f"HTTP {status}", was_sent=status in _MAY_BE_BILLED or status < 300)


def after_error(call: ModelCall, error: str, *, was_sent: bool) -> Routine[None]:
    """A request that the provider turned down or never got costs a call, and no money."""
    if not was_sent:
        yield from call.settle(call.record(Amounts(call.hold.amounts.model_calls), error=error))
    elif (estimated := (yield from settle_lost(call, error, Reply()))) and not call.request.streamed:
        call.output.was_lost()
        unanswered = call.run.tree.learned.unanswered
        if accounts_of(call.run).holding == "fitted" and len(unanswered) < _MOST_UNANSWERED:
            unanswered.setdefault(hash(call.body), []).append(estimated)


def amend_earlier_tries(call: ModelCall, tokens: Tokens) -> Routine[None]:
    """The same request has now been answered, which shows roughly what its lost tries cost."""
    earlier: list[Estimated] = call.run.tree.learned.unanswered.pop(hash(call.body), [])
    for lost in earlier:
        output = max(2 * tokens.output, round(lost.record.seconds * _TOKENS_PER_SECOND))
        guess = call.worst_case(tokens.input, -(-output // call.prompt.choices))
        if (charge := guess.at_most(lost.record.amounts)) != lost.record.amounts:
            _warn_of_estimate(call, "A request got no reply")
            yield from lost.replace(lost.record._replace(amounts=charge))


def settle_lost(call: ModelCall, error: str | None, reply: Reply) -> Routine[Estimated | None]:
    if not call.hold.is_open:
        return None
    estimated = estimate(call, error, reply)
    yield from call.settle(estimated.record, estimated.likely)
    return estimated


def is_billed_whole(call: ModelCall) -> bool:
    """Whether its seller goes on writing, and billing, after a stream is closed."""
    is_paid = call.rates is not None and call.worst_case(0, 1_000_000).usd > 0
    return is_paid and bills_a_closed_stream(call.prompt)


def estimate(call: ModelCall, error: str | None, reply: Reply) -> Estimated:
    """`error` is None for a reply that came to its end."""
    held, holding = call.hold.amounts, accounts_of(call.run).holding
    seen = reply.seen or Tokens(call.input.estimate.tokens - call.input.doubt, 0)
    said = max(max(reply.seen_bytes, len(reply.text)) // _BYTES_PER_TOKEN, seen.output)
    charge, likely = held, charge_for(call, Reply(), seen._replace(output=said), call.rates)
    has_ended = holding == "fitted" and not reply.pending  # a background reply is still being written
    if holding == "none":
        charge = _by_time(call, reply, seen, said)
    elif has_ended and call.request.streamed and not (error and is_billed_whole(call)):
        charge = _by_time(call, reply, seen, said).at_most(held)
        if reply.usd is None and any(map(gt, held, charge)):
            _warn_of_estimate(call, "A stream ended without its usage")
    elif has_ended and reply.size and (reply.text or reply.calls) and not may_reason_unseen(call.prompt):
        charge = call.worst_case(held.input_tokens, reply.size).at_most(held)  # a token is at least a byte
    if reply.usd is not None:
        charge = charge._replace(usd=to_units(reply.usd))
    return Estimated(call.hold, call.record(charge, estimated=True, error=error), likely.at_most(charge))


def _by_time(call: ModelCall, reply: Reply, seen: Tokens, said: int) -> Amounts:
    by_time, choices = round((time.monotonic() - call.began) * _TOKENS_PER_SECOND), call.prompt.choices
    output = max(said // choices, min(max(_LEAST_OUTPUT, by_time), call.output.longest))
    if reply.seen:  # it says how much of the input was cached
        return charge_for(call, Reply(), seen._replace(output=output * choices), call.rates)
    return call.worst_case(seen.input, output)


def _warn_of_estimate(call: ModelCall, what: str) -> None:
    text = f"{what}, and was charged an estimate. The real charge may be higher."
    events.warn(call.run, "hard:estimate", text, hard=False)
