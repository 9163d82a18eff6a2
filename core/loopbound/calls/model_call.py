"""One call to a model, as a record: its request, its size, and what plug-ins have added to it."""

import time
from collections.abc import Mapping, Sequence

from loopbound.calls.call import Call
from loopbound.calls.hold import Hold
from loopbound.calls.sizing.input_size import Ask, InputSize
from loopbound.calls.sizing.output_cap import OutputCap
from loopbound.dialects.base import ModelRequest
from loopbound.dialects.envelope import describe_envelope
from loopbound.dialects.request import JsonRequest
from loopbound.prices.lookup import Rates, rates_for
from loopbound.state.accounts import accounts_of
from loopbound.state.effects import Routine
from loopbound.state.in_flight import CallInFlight
from loopbound.state.scope import Scope
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import Amounts
from loopbound.values.prompt import Prompt, Reply, ToolResult

_TURN_TOKENS = 16
"""What a provider adds around an appended turn."""


class ModelCall(Call):
    """A call off the wire has only a `prompt` that names its model. A request inside it takes it over."""

    given: ModelRequest | None = None
    """The request as the caller made it. None off the wire, where the next four fields are not set."""
    request: ModelRequest
    """The request as plug-ins have edited it."""
    rates: Rates | None
    input: InputSize
    output: OutputCap
    editable: JsonRequest | None = None
    """`given`, if plug-ins may edit it."""
    results: Sequence[ToolResult] = ()
    """The tool results that its request shows."""
    conversation = -1
    in_flight = CallInFlight()
    outer: "ModelCall | None" = None
    """The call off the wire whose hold it took over."""
    reads_usage = False
    """Its framework understands a stream's usage, whether or not it asked for it."""

    # For plug-ins to set.
    added_turn = closing_turn = ""
    """Texts to append, in this order, as one user turn."""
    tools_off = False
    least_reply = 0
    """It does not fit unless a reply of this many tokens does."""

    def __init__(self, scope: Scope, prompt: Prompt, given: ModelRequest | None = None) -> None:
        super().__init__(scope, "embedding" if prompt.embedding else "model", prompt.model)
        self.prompt, self.given, self.hold.host = prompt, given, prompt.host
        self.is_a_turn = self.kind == "model" and not prompt.unknown_api
        """It is a step of a conversation that can be followed: no embedding, order or live session."""
        if isinstance(given, JsonRequest) and not (prompt.signed or prompt.embedding):
            self.editable = given
        self.hooks = [hooks for each in self.run.plugins if (hooks := each.for_model(self))]

    def put_on_wire(self, body: bytes, server: str, ask: Ask, headers: Mapping[str, str] = {}) -> None:
        """`server` is the host and port, and `ask` sends it a request that is no model call."""
        self.body, self.server, self.ask, self._headers = body, server, ask, headers
        self.edit_again()
        self.results = self.request.results()

    def edit_again(self) -> None:
        """Make `request` anew from `given`, with each plug-in's edit, and size it."""
        request = self.given
        if edited := self.editable:
            for each in self.hooks:
                edited = each.edit(edited)
            request, self.body = edited, edited.body
        assert request
        if request is vars(self).get("request"):
            return
        prompt, learned, accounts = request.prompt, self.run.tree.learned, accounts_of(self.run)
        self.request, self.prompt = request, prompt
        self.name = self.hold.name = prompt.model
        describe_envelope(prompt, self.server, self._headers)
        prompt.tier = prompt.tier or learned.tiers.get(prompt.model)
        self.rates = self.rates_of(prompt.model)
        self.input = InputSize(request, self.server, learned.prompts, is_limited=accounts.may_limit_input)
        self.output = OutputCap(request, self.server, accounts, self.run.bounds.reply_ceiling)
        self.conversation = self.input.estimate.conversation

    def rates_of(self, model: str) -> Rates | None:
        prompt = self.prompt
        rates = rates_for(model, prompt.host, self.run.bounds.prices, prompt.path) if model else None
        return rates if prompt.needs_price or (rates and not rates.guess(None)) else None

    @property
    def appended(self) -> str:
        first, second = self.added_turn, self.closing_turn
        return f"{first}\n\n{second}" if first and second else first or second

    def input_tokens(self) -> int:
        """The most that its input can be."""
        text = self.appended
        return self.input.estimate.tokens + (len(text.encode(errors="replace")) + _TURN_TOKENS if text else 0)

    def worst_case(self, input_tokens: int, cap: int) -> Amounts:
        output = cap * self.prompt.choices
        usd = self.rates.worst(input_tokens, output, self.prompt) if self.rates else 0
        return Amounts(int(self.kind == "model"), 0, input_tokens, output, input_tokens + output, usd)

    def begin(self) -> None:
        """Called before each admission."""
        in_flight, outer = self.run.tree.in_flight, self.scope.model_call
        if isinstance(outer, ModelCall) and outer.run is self.run and self.kind == "model":
            with self.run.tree.lock:
                if outer.hold.is_open:
                    self.hold, outer.hold = outer.hold, Hold(outer.scope, outer.kind, outer.name)
                    self.hold.hand_over(self.scope, self.name, self.prompt.host)
                    self.outer, self.last_of, self.taken_over = outer, outer.last_of, True
                    in_flight.leave(outer.in_flight)
        if self.began:
            in_flight.leave(self.in_flight)
        self.in_flight = in_flight.join(self.conversation)

    def on_reply(self, reply: Reply, output_tokens: int = 0) -> None:
        """Take in a whole reply. `output_tokens` is of one choice."""
        if not self.is_a_turn:
            return
        tree = self.run.tree
        tree.in_flight.note_reply(self.in_flight, len(reply.calls))
        tree.learned.longest_reply = max(tree.learned.longest_reply, output_tokens)
        for each in self.hooks:
            each.on_reply(reply)
        if reply.text:
            self.note_work(model=self.name, text=reply.text)

    def hear_more(self) -> Routine[None]:
        """Its stream goes on after it has been settled."""
        yield from ()

    def record(self, amounts: Amounts, *, estimated: bool = False, error: str | None = None) -> CallRecord:
        return CallRecord(amounts, time.monotonic() - self.began, estimated, error)

    def settle(self, record: CallRecord | None, likely: Amounts | None = None) -> Routine[None]:
        self.run.tree.in_flight.leave(self.in_flight)
        return super().settle(record, likely)

    def forget_helpers(self) -> None:
        """It will not be tried again. These refer back to it, so its bodies would wait for the collector."""
        self.hooks = []
        del self.ask
