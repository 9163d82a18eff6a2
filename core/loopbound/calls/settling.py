"""Settle a request on a reply that came to its end."""

import time
from functools import partial
from itertools import compress
from operator import gt

from loopbound.calls import late_usage, lost_usage
from loopbound.calls.charges import charge_for
from loopbound.calls.late_usage import Estimated
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.output_cap import Cut
from loopbound.state import events
from loopbound.state.accounts import accounts_of
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts
from loopbound.values.outcome import ReplyCut, Stop
from loopbound.values.prompt import Reply

_CAP_SLACK = 16


def finish(call: ModelCall, reply: Reply, estimated: Estimated | None = None) -> Routine[bool]:
    """Charge the reported usage, in place of any earlier estimate.

    Returns whether to ask again, because loopbound's cap cut the reply. Where that cannot help, it raises.
    """
    if not (call.hold.is_open or estimated):
        return False
    tokens, charge, cap, learned = reply.tokens, call.hold.amounts, call.output.written, call.run.tree.learned
    output = tokens.output // call.prompt.choices if tokens else 0
    is_cut = cap is not None and _was_cut_by(cap, reply, output)
    call.input.learn(reply, has_added_turn=bool(call.added_turn or call.closing_turn))
    call.output.was_answered(0 if is_cut else output)
    cut = call.output.note_cut() if is_cut else None
    if cut in (None, Cut.PROVIDER) or call.last_of:
        call.on_reply(reply, output)
    else:
        call.note_work(model=call.name, text=reply.text, cut=True)
    if reply.tier:
        learned.tiers[call.name] = reply.tier
    if tokens is None:
        yield from _without_usage(call, reply)
    elif estimated:
        charge = (record := reported(call, reply)).amounts
        yield from estimated.replace(record)
    else:
        record = reported(call, reply)
        if any(over := [*map(gt, record.amounts, charge)]):
            _warn_if_bounded(call, over)
        charge = record.amounts
        yield from call.settle(record)
        if learned.unanswered and not cut:
            yield from lost_usage.amend_earlier_tries(call, tokens)
    return _after_cut(call, cut, charge) if cut else False


def reported(call: ModelCall, reply: Reply) -> CallRecord:
    assert reply.tokens
    reply.tier = reply.tier or call.prompt.tier
    # The reply names the model that served it, but a price that the user gave comes first.
    is_same = reply.model == call.name or call.name in call.run.bounds.prices
    rates = call.rates if is_same else call.rates_of(reply.model) or call.rates
    charge = charge_for(call, reply, reply.tokens, rates)
    return CallRecord(charge, time.monotonic() - call.began, cached=reply.tokens.cache_read)


def _without_usage(call: ModelCall, reply: Reply) -> Routine[None]:
    # A server that has only the path of an API, as an application's own may, need not heed its cap.
    if reply == Reply(tier=reply.tier, usd=reply.usd, size=reply.size) and not call.request.streamed:
        api = call.prompt.api
        text = f"A request had no true upper bound, because its reply was not in the form of the {api} API."
        events.warn(call.run, f"hard:foreign:{api}", text, hard=False)
    estimated = yield from lost_usage.settle_lost(call, None, reply)
    if estimated and reply.pending and reply.id:
        late_usage.expect(reply.id, estimated, partial(reported, call))


def _was_cut_by(cap: int, reply: Reply, output: int) -> bool:
    if reply.cut:  # a full context window also ends a reply for length, far below the cap
        return not reply.tokens or output >= cap // 2
    # Some servers do not say that they cut a tool call. One that goes well past the cap has ignored it.
    return cap <= output <= cap + _CAP_SLACK


def _warn_if_bounded(call: ModelCall, over: list[bool]) -> None:
    if accounts_of(call.run).holding != "none" and call.hold.limited_in(*compress(Amounts._fields, over)):
        text = f'A call to "{call.name}" was billed more than was held for it.'
        events.warn(call.run, "hard:over", text, hard=False)


def _after_cut(call: ModelCall, cut: Cut, charge: Amounts) -> bool:
    cap, run, streamed = call.output.written or 0, call.run, call.request.streamed
    what = f"a reply was cut short at {cap:,} tokens"
    advice = "Set Budget(reply_tokens=...) to the longest reply that the task needs."
    call.taken_over = False  # another try is a call of its own
    if call.last_of:
        events.warn(call.last_of, "wrap_up:cut", f"The wrap-up is not whole: {what}.")
        return False
    if cut is Cut.PROVIDER:
        events.warn(run, "cut:provider", f"The provider accepts no higher output cap, so {what}.")
        return False
    if cut is Cut.WORKING_CAP and not streamed:
        return True
    if cut is Cut.WORKING_CAP:
        text = f"A stream was cut short at loopbound's working cap of {cap:,} tokens. Try it again. {advice}"
        events.warn(run, "cut:stream", text)
        raise ReplyCut(text)
    if (end := call.output.lowered_by) and end.account and end.balance:
        spent = end.balance.spent.plus(charge) if end.account.bound else end.account.run.tally.spent
        breach = end.account.breach(end.field, end.balance._replace(spent=spent), f": {what} to fit")
        if call.prompt.repeatable and not streamed and any(each.on_cut(breach) for each in call.hooks):
            return True
        breach.run.stop(breach.stop)
    else:
        run = min(run.chain, key=lambda each: each.bounds.reply_tokens or 10**18)
        run.stop(Stop(bound="reply_tokens", limit=cap, used=cap, detail=f"Stopped: {what}. {advice}"))
    raise refused(call.run)
