"""A model call that is admitted above the wire, by an adapter or by `bounded_model`.

If it goes on to send a request, that request takes it over. If not, it is settled afterwards.
"""

import json
import secrets
import time
from collections import deque
from dataclasses import is_dataclass

from pydantic import BaseModel

from loopbound.runtime.accounts import Draw
from loopbound.runtime.breach import Breach
from loopbound.runtime.effects import Steps
from loopbound.runtime.model_call import ModelCall
from loopbound.runtime.reserve import Need, Reserved, reserve
from loopbound.values.amounts import Amounts
from loopbound.values.exchange import Prompt, Reply, Tokens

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


class Ticket(ModelCall):
    def reserve(self, draws: list[Draw]) -> Steps[Breach | bool]:
        allowance = self.tree.allowances.get(self.name, _ONE_CALL)
        if not self.closing and "wrap_up" in self.run.bounds.actions_for_spend:
            room = allowance._replace(model_calls=int(not self.counted))
            draws = [draw.keeping(room) for draw in draws]
        reserved = yield from reserve(self, draws, Need(lambda _: allowance))
        if not isinstance(reserved, Reserved):
            return reserved or False
        self.balances = reserved.balances
        if breach := self._used_up():
            yield from self.release()
            return breach
        self.idle_since = time.monotonic()
        return True

    def _used_up(self) -> Breach | None:
        """The ledger looks only at what a hold draws on, and a first call's cost is unknown."""
        for draw, balance in zip(self.draws, self.balances, strict=True):
            for field in () if draw.account.shadow else Amounts._fields[2:]:
                limit = getattr(balance.limits, field)
                taken = getattr(balance.spent, field) + getattr(draw.account.keep, field)
                if limit is not None and taken >= limit and not (field == "usd" and self._is_free()):
                    return draw.breach(field, balance)
        return None

    def _is_free(self) -> bool:
        rates = self.rates(self.name)
        return rates is not None and not rates.cost(Tokens(1000, 1000), None)

    def cached(self) -> Steps[None]:
        return self.settle(self.step(_ONE_CALL))

    def failed(self, error: BaseException) -> Steps[None]:
        known = self.amounts != _ONE_CALL
        return self.settle(self.step(self.amounts, estimated=known, error=type(error).__name__))

    def finish(self, reply: Reply, prompt: object) -> Steps[None]:
        tree = self.tree
        shown = Prompt(self.name, _shown(prompt, tree.shown))
        estimate = tree.prompts.estimate(shown)
        tree.prompts.learn(shown, estimate, None)
        self.thread = estimate.thread
        self.heard(reply)
        rates = self.rates(self.name) or self.rates(reply.model)
        said = len(reply.text.encode(errors="replace"))
        charge = likely = self.charge(reply, reply.tokens or Tokens(len(shown.text), said), rates)
        if not reply.tokens:
            guess = Tokens(len(shown.text) // _BYTES_PER_TOKEN, said // _BYTES_PER_TOKEN)
            likely = self.charge(reply, guess, rates)
        elif not rates and reply.usd is None:
            self.unpriced(reply.model or self.name or "(unnamed)")
        self.run.soften(
            "hard:off the wire", "A model call did not go through httpx, so it was charged afterwards."
        )
        with tree.lock:
            tree.allowances[self.name] = Amounts._make(
                map(max, charge, tree.allowances.get(self.name, charge))
            )
        yield from self.settle(self.step(charge, estimated=not reply.tokens), likely)
