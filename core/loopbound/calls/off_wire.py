"""A model call that is admitted above the wire, by an adapter or by `bounded_model`.

If it goes on to send a request, that request takes it over. If not, it is settled afterwards.
"""

import json
import secrets
import time
from collections import deque
from dataclasses import is_dataclass

from pydantic import BaseModel

from loopbound.calls.charges import charge_for, stops_if_unpriced
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.room import Need
from loopbound.calls.take_hold import take_hold
from loopbound.state import events
from loopbound.state.effects import Routine
from loopbound.values.amounts import Amounts
from loopbound.values.prompt import Prompt, Reply, Tokens

_ONE_CALL = Amounts(model_calls=1)
_BYTES_PER_TOKEN = 4


def allowance(call: ModelCall) -> Amounts:
    """Its size is not known, so it is taken to be like the dearest so far."""
    return call.run.tree.learned.dearest.get(call.name, _ONE_CALL)


def hold_call(call: ModelCall) -> Routine[None]:
    rates = call.rates_of(call.name)
    is_free = rates is not None and not rates.cost(Tokens(1000, 1000), None)
    least = Amounts(1, 0, 1, 1, 1, int(not is_free))  # so that a bound with nothing left refuses it
    amounts = allowance(call).at_least(least)
    yield from take_hold(call, Need(lambda _: amounts))
    call.hold.idle_since = time.monotonic()


def settle_cached(call: ModelCall) -> Routine[None]:
    return call.settle(call.record(_ONE_CALL))


def settle_failed(call: ModelCall, error: BaseException) -> Routine[None]:
    charge = allowance(call)
    return call.settle(call.record(charge, estimated=charge != _ONE_CALL, error=type(error).__name__))


def settle_reply(call: ModelCall, reply: Reply, prompt: object) -> Routine[None]:
    learned = call.run.tree.learned
    shown = Prompt(call.name, _shown(prompt, learned.shown))
    estimate = learned.prompts.estimate(shown)
    learned.prompts.learn(shown, estimate, None)
    call.conversation = estimate.conversation
    call.on_reply(reply)
    rates = call.rates_of(call.name) or call.rates_of(reply.model)
    said = len(reply.text.encode(errors="replace"))
    charge = likely = charge_for(call, reply, reply.tokens or Tokens(len(shown.text), said), rates)
    if not reply.tokens:
        guess = Tokens(len(shown.text) // _BYTES_PER_TOKEN, said // _BYTES_PER_TOKEN)
        likely = charge_for(call, reply, guess, rates)
    elif not rates and reply.usd is None:
        stops_if_unpriced(call, reply.model or call.name or "(unnamed)")
    text = "A model call went through no HTTP client that loopbound knows, so it was charged afterwards."
    events.warn(call.run, "hard:off the wire", text, hard=False)
    with call.run.tree.lock:
        learned.dearest[call.name] = charge.at_least(allowance(call))
    yield from call.settle(call.record(charge, estimated=not reply.tokens), likely)


def _shown(prompt: object, kept: deque[object]) -> bytes:
    """A repr can hide what differs, so an unknown object shows as its id, kept from reuse in `kept`."""

    def identity(value: object) -> object:
        if isinstance(value, BaseModel) or is_dataclass(value):
            return repr(value)
        kept.append(value)
        return id(value)

    try:
        return json.dumps(prompt, default=identity, ensure_ascii=False).encode(errors="replace")
    except (TypeError, ValueError, RecursionError):  # odd keys, cycles, depth
        return secrets.token_bytes(8)
