"""A model call that is admitted above the wire, by an adapter or by `bounded_model`.

If it goes on to send a request, that request takes it over. If not, it is settled afterwards.
"""

import json
import secrets
import time
from collections import deque
from dataclasses import is_dataclass

from pydantic import BaseModel

from loopbound.calls.accounts import RunAccount
from loopbound.calls.model_call import ModelCall
from loopbound.calls.sizing.reserve import Need, Reserved, reserve
from loopbound.state import events
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.state.scope import Scope
from loopbound.values.amounts import Amounts
from loopbound.values.prompt import Prompt, Reply, Tokens

_ONE_CALL = Amounts(model_calls=1)
_BYTES_PER_TOKEN = 4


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


class OffWireCall(ModelCall):
    def __init__(self, scope: Scope, name: str, *, offers_tools: bool) -> None:
        super().__init__(scope, "model", name, "", offers_tools=offers_tools)

    def reserve(self, accounts: list[RunAccount]) -> Routine[Breach | bool]:
        allowance = self.plan.traffic.dearest.get(self.name, _ONE_CALL)
        if not self.wraps_up and "wrap_up" in self.run.bounds.actions_for_spend:
            room = allowance._replace(model_calls=int(not self.taken_over))
            accounts = [each.keeping(room) for each in accounts]
        reserved = yield from reserve(self, accounts, Need(lambda _: allowance))
        if not isinstance(reserved, Reserved):
            return reserved or False
        if breach := self._used_up():
            yield from self.hold.settle(None)
            return breach
        self.hold.idle_since = time.monotonic()
        return True

    def _used_up(self) -> Breach | None:
        """A token or money bound with nothing left. A hold of only a count is granted all the same."""
        for each, balance in zip(self.hold.accounts, self.hold.balances, strict=True):
            for field in () if each.account.mode == "warn" else Amounts._fields[2:]:
                limit = getattr(balance.limits, field)
                taken = getattr(balance.spent, field) + getattr(each.account.keep, field)
                if limit is not None and taken >= limit and not (field == "usd" and self._is_free()):
                    return each.breach(field, balance)
        return None

    def _is_free(self) -> bool:
        rates = self.rates(self.name)
        return rates is not None and not rates.cost(Tokens(1000, 1000), None)

    def cached(self) -> Routine[None]:
        return self.settle(self.step(_ONE_CALL))

    def failed(self, error: BaseException) -> Routine[None]:
        known = self.hold.amounts != _ONE_CALL
        return self.settle(self.step(self.hold.amounts, estimated=known, error=type(error).__name__))

    def finish(self, reply: Reply, prompt: object) -> Routine[None]:
        traffic = self.plan.traffic
        shown = Prompt(self.name, _shown(prompt, traffic.shown))
        estimate = traffic.prompts.estimate(shown)
        traffic.prompts.learn(shown, estimate, None)
        self.thread = estimate.conversation
        self.take_in(reply)
        rates = self.rates(self.name) or self.rates(reply.model)
        said = len(reply.text.encode(errors="replace"))
        charge = likely = self.charge(reply, reply.tokens or Tokens(len(shown.text), said), rates)
        if not reply.tokens:
            guess = Tokens(len(shown.text) // _BYTES_PER_TOKEN, said // _BYTES_PER_TOKEN)
            likely = self.charge(reply, guess, rates)
        elif not rates and reply.usd is None:
            self.unpriced(reply.model or self.name or "(unnamed)")
        text = "A model call went through no HTTP client that loopbound knows, so it was charged afterwards."
        events.warn(self.run, "hard:off the wire", text, hard=False)
        traffic.note_cost_off_the_wire(self.name, charge)
        yield from self.settle(self.step(charge, estimated=not reply.tokens), likely)
