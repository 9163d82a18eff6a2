"""Hold the worst case of a request, and write its body to match."""

from functools import partial

from loopbound.calls.charges import stops_if_unpriced
from loopbound.calls.hidden_input import WideRoom
from loopbound.calls.hooks import StartOver
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.room import Fit, Room
from loopbound.calls.take_hold import take_hold
from loopbound.state import events
from loopbound.state.accounts import accounts_of
from loopbound.state.effects import Routine
from loopbound.state.refusal import refused


def hold_request(call: ModelCall) -> Routine[None]:
    run, prompt, output = call.run, call.prompt, call.output
    size = partial(call.worst_case, call.input_tokens())
    need = output.need(size, call.least_reply, run.tree, is_last=bool(call.last_of))
    loose = call.input.is_mostly_bytes
    new_room = partial(WideRoom, call) if call.input.hidden else Room
    room = yield from take_hold(call, need, partial(_recount, call), loose=loose, new_room=new_room)
    # A stream stops short of the end of the room, and cannot be asked for again if that cuts it.
    is_short = call.request.streamed and room.end.account and not room.is_at_end()
    if is_short and (yield from _recount(call, room.end._replace(cap=room.cap))):
        raise StartOver
    output.take(room)
    if not call.rates and prompt.needs_price and stops_if_unpriced(call, prompt.model):
        raise refused(run)
    if why := prompt.unbounded or room.unbounded or output.unenforced:
        events.warn(run, f"hard:{why}", f"A request had no true upper bound, because {why}.", hard=False)


def _recount(call: ModelCall, tight: Fit) -> Routine[bool]:
    """Ask the provider about hidden input, a refused call, or a doubt that is a tenth of the hold."""
    doubt = getattr(call.worst_case(call.input.doubt, 0), tight.field)
    whole = getattr(call.worst_case(call.input.estimate.tokens, tight.cap or 0), tight.field)
    if call.input.can_reveal() or (doubt and (tight.cap is None or doubt * 10 >= whole)):
        return (yield from call.input.ask_provider(call.ask, is_refused=tight.cap is None))
    return False


def body_to_send(call: ModelCall) -> bytes:
    output, prompt = call.output, call.prompt
    output.sent = output.written
    if output.sent is None and prompt.cap_ignored and _is_cap_relied_on(call):
        output.sent = prompt.cap  # written again, in the field that this server reads
    rewritten = call.request.rewrite(
        cap=output.sent,
        say=call.appended or None,
        tools_off=call.tools_off,
        thinking=output.thinking,
        without=output.server_limits.without,
    )
    return rewritten or call.body


def _is_cap_relied_on(call: ModelCall) -> bool:
    is_held = accounts_of(call.run).holding != "none" and call.hold.limited_in(
        "output_tokens", "tokens", "usd"
    )
    return bool(call.run.bounds.reply_ceiling or is_held)
