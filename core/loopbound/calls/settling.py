"""Settle a request on its reply: to the reported usage, to nothing, or to an estimate."""

import time
from functools import partial
from itertools import compress
from operator import gt

from loopbound.calls import late_usage
from loopbound.calls.late_usage import Estimated
from loopbound.calls.sizing import recent
from loopbound.calls.sizing.output_cap import Cut
from loopbound.calls.wire_call import WireCall
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts, to_units
from loopbound.values.outcome import ReplyCut, Stop
from loopbound.values.prompt import Reply, Tokens

_LEAST_OUTPUT = 2_000
"""The least that a stream which ends early is taken to have produced, unseen reasoning included."""
_TOKENS_PER_SECOND = 250
_BYTES_PER_TOKEN = 3
_LONG_REPLY = 4_096
_CAP_SLACK = 16


def rejected(call: WireCall, error: str) -> Routine[None]:
    """The provider turned it down or never got it: a call, and no money."""
    return call.settle(call.step(Amounts(call.hold.amounts.model_calls), error=error))


def lost(call: WireCall, error: str | None, reply: Reply | None = None) -> Routine[None]:
    """No usage was reported."""
    if call.hold.is_open:
        estimated = estimate(call, error, reply or Reply())
        yield from call.settle(estimated.step, estimated.likely)
        if reply and reply.pending and reply.id:
            late_usage.expect(reply.id, estimated, partial(reported_step, call))


def estimate(call: WireCall, error: str | None, reply: Reply) -> Estimated:
    """The charge for lost usage: the hold, or less where the hold may be far too much."""
    held, holding = call.hold.amounts, call.plan.holding
    said = max(reply.seen_bytes, len(reply.text)) // _BYTES_PER_TOKEN
    seen = reply.seen or Tokens(call.input.estimate.tokens - call.input.doubt, 0)
    said = max(said, seen.output)
    charge, likely = held, call.charge(Reply(), seen._replace(output=said), call.own_rates)
    # Most providers stop generating when a stream is closed, but not for a background reply.
    if holding == "none" or (holding == "fitted" and call.request.streamed and not reply.pending):
        by_time = round((time.monotonic() - call.began) * _TOKENS_PER_SECOND)
        output = min(max(_LEAST_OUTPUT, by_time), call.output.longest) * call.prompt.choices
        charge = call.worst_case(seen.input, max(said, output) // call.prompt.choices)
        if reply.seen:  # it says how much of the input was cached
            charge = call.charge(Reply(), seen._replace(output=charge.output_tokens), call.own_rates)
        if holding == "fitted":
            charge = Amounts._make(map(min, charge, held))
    elif error:
        recent.note_loss(call.hold.accounts)
        call.plan.traffic.had_ample_room.clear()
    if reply.usd is not None:
        charge = charge._replace(usd=to_units(reply.usd))
    elif any(map(gt, held, charge)):
        text = "A stream ended without its usage, and was charged an estimate. The real charge may be higher."
        events.warn(call.run, "hard:estimate", text, hard=False)
    step = call.step(charge, estimated=True, error=error)
    return Estimated(call.hold, step, Amounts._make(map(min, likely, charge)))


def reported_step(call: WireCall, reply: Reply) -> CallRecord:
    assert reply.tokens
    reply.tier = reply.tier or call.prompt.tier
    # The reply names the model that served it, but a price that the user gave comes first.
    is_same = reply.model == call.name or call.name in call.run.bounds.prices
    rates = call.own_rates if is_same else call.rates(reply.model) or call.own_rates
    charge = call.charge(reply, reply.tokens, rates)
    return CallRecord(charge, time.monotonic() - call.began, cached=reply.tokens.cache_read)


def finish(call: WireCall, reply: Reply, estimated: Estimated | None = None) -> Routine[bool]:
    """Settle on a reply that came to its end, in place of any earlier estimate.

    Returns whether to ask again, because loopbound's cap cut it. Where that cannot help, it raises instead.
    """
    if not (call.hold.is_open or estimated):
        return False
    tokens, held, cap = reply.tokens, call.hold.amounts, call.output.written
    output = tokens.output // call.prompt.choices if tokens else 0
    call.input.learn(tokens.input if tokens and not call.said else None)
    call.output.was_accepted()
    cut = call.output.note_cut() if cap is not None and _was_cut_by(cap, reply, output) else None
    if cut in (None, Cut.PROVIDER) or call.wraps_up:
        call.take_in(reply, output)
    else:
        call.record(model=call.name, text=reply.text, cut=True)
    if output >= _LONG_REPLY and not cut:
        recent.note_long_reply(call.hold.accounts, output)
    if reply.tier:
        call.plan.traffic.tiers[call.name] = reply.tier
    if tokens is None:
        _warn_if_foreign(call, reply)
        yield from lost(call, None, reply)
    elif estimated:
        held = (step := reported_step(call, reply)).amounts
        yield from estimated.replace(step)
    else:
        step = reported_step(call, reply)
        if any(over := [*map(gt, step.amounts, held)]):
            _warn_if_bounded(call, over)
        held = step.amounts
        yield from call.settle(step)
    return _after_cut(call, cut, held) if cut else False


def _warn_if_foreign(call: WireCall, reply: Reply) -> None:
    """A server that has only the path of an API, as an application's own may, need not heed its cap."""
    if reply == Reply(tier=reply.tier, usd=reply.usd) and not call.request.streamed:
        api = call.prompt.api
        text = f"A request had no true upper bound, because its reply was not in the form of the {api} API."
        events.warn(call.run, f"hard:foreign:{api}", text, hard=False)


def _was_cut_by(cap: int, reply: Reply, output: int) -> bool:
    if reply.cut:  # a full context window also ends a reply for length, far below the cap
        return not reply.tokens or output >= cap // 2
    # Some servers do not say that they cut a tool call. One that goes well past the cap has ignored it.
    return cap <= output <= cap + _CAP_SLACK


def _warn_if_bounded(call: WireCall, fields: list[bool]) -> None:
    limits = [limit for each in call.hold.balances for limit in compress(each.limits, fields)]
    if call.plan.holding != "none" and any(limit is not None for limit in limits):
        text = f'A call to "{call.name}" was billed more than was held for it.'
        events.warn(call.run, "hard:over", text, hard=False)


def _after_cut(call: WireCall, cut: Cut, charge: Amounts) -> bool:
    cap, run = call.output.written or 0, call.run
    what = f"a reply was cut short at {cap:,} tokens"
    advice = "Set Budget(reply_tokens=...) to the longest reply that the task needs."
    if call.wraps_up:
        events.warn(call.wraps_up, "wrap_up:cut", f"The wrap-up is not whole: {what}.")
        return False
    if cut is Cut.PROVIDER:
        events.warn(run, "cut:provider", f"The provider accepts no higher output cap, so {what}.")
        return False
    if cut is Cut.WORKING_CAP and not call.request.streamed:
        call.output.grow()
        call.taken_over = False  # the next try is a call of its own
        return True
    if cut is Cut.WORKING_CAP:
        recent.note_long_reply(call.hold.accounts, 2 * cap, times=2)  # a retry then waits for a higher cap
        text = f"A stream was cut short at loopbound's working cap of {cap:,} tokens. Try it again. {advice}"
        events.warn(run, "cut:stream", text)
        raise ReplyCut(text)
    if (end := call.output.lowered_by) and end.account and end.balance:
        run = end.account.run
        spent = end.balance.spent.plus(charge) if end.account.bound else run.tally.spent
        stop = end.account.breach(end.field, end.balance._replace(spent=spent), f": {what} to fit").stop
        action = run.bounds.action(stop.bound)
        if action in ("wrap_up", "escalate") and call.prompt.repeatable and not call.request.streamed:
            if action == "wrap_up":
                run.wrap_up.make_due(stop)  # room was kept for it, so the request goes again as the last
            else:
                call.output.needs_more()  # that does not fit, so a person is asked before it goes again
            call.taken_over = False
            return True
        run.stop(stop)
    else:
        run = min(run.chain, key=lambda each: each.bounds.reply_tokens or 10**18)
        run.stop(Stop(bound="reply_tokens", limit=cap, used=cap, detail=f"Stopped: {what}. {advice}"))
    raise refused(call.run)
