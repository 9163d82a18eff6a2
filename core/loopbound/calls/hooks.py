"""The points at which a plug-in takes part in one call."""

from typing import Generic, TypeVar

from loopbound.dialects.request import JsonRequest
from loopbound.state.breach import Breach
from loopbound.state.effects import Routine
from loopbound.stores.ledger import CallRecord
from loopbound.values.prompt import Reply

C = TypeVar("C", covariant=True)
Work = Routine[None] | None
"""What a hook gives back: nothing, or a routine if it has something to wait for."""


class StartOver(Exception):
    """Something has changed while a call was being admitted, so its admission begins again."""


class Hooks(Generic[C]):
    """One plug-in's part in one call. Override the hooks that you need, and keep the call's state here."""

    def __init__(self, call: C) -> None:
        self.call = call

    def edit(self, request: JsonRequest) -> JsonRequest:
        """The request to send in place of this one. To change your mind later, use `call.edit_again()`."""
        return request

    def before(self) -> Work:
        """Before each try for a hold. It may change `call.accounts`, or raise `Breach`."""
        return None

    def on_hold(self) -> Work:
        """The call has its hold, and is about to go. It may still raise `Breach` or `StartOver`."""
        return None

    def resolve(self, breach: Breach) -> Work:
        """Raise `StartOver` if you have dealt with it. The last plug-in is asked first."""
        return None

    def should_resend(self, status: int, content: bytes) -> bool:
        """Whether this error is about something that you added, and the next try will differ."""
        return False

    def undo_edit(self, status: int) -> bool:
        """The request was turned down for no known reason. Returns whether you took a change back."""
        return False

    def should_end(self, text: str) -> bool:
        """The latest text of a long stream, now and then. Stop the run before you return True."""
        return False

    def on_cut(self, breach: Breach) -> bool:
        """The end of a bound has cut a reply that can be asked for again. Returns whether to do that."""
        return False

    def on_reply(self, reply: Reply) -> None:
        """A model's whole reply, before it is charged."""

    def on_result(self) -> Work:
        """A tool call has ended, in whatever way, and is not charged yet. See `call.ending`."""
        return None

    def after(self, record: CallRecord | None) -> Work:
        """The hold is settled: charged, or with None given back."""
        return None
