"""Usage that turns up after its call was charged an estimate."""

from collections.abc import Callable
from functools import partial

from loopbound.calls.hold import Hold
from loopbound.state import retry_queue
from loopbound.state.effects import Routine, in_store
from loopbound.stores.ledger import CallRecord, StoreError
from loopbound.values.amounts import Amounts
from loopbound.values.newest import Newest
from loopbound.values.prompt import Reply


class Estimated:
    """A charge that the real figures can replace."""

    def __init__(self, hold: Hold, record: CallRecord, likely: Amounts) -> None:
        self._run, self._id, self._label = hold.run, hold.id, hold.label
        self.record, self.likely = record, likely

    def replace(self, record: CallRecord) -> Routine[None]:
        """`record` has the real figures, or a better estimate."""
        run, ledger, before = self._run, self._run.ledger, self.record.amounts
        with run.tree.lock:
            for each in run.chain:
                each.tally.charge(record.amounts.minus(before), self._label)
                each.tally.count_estimate(self.likely.minus(before), record.estimated - 1)
        try:
            is_revised = yield in_store(run, ledger.revise, self._id, record)
        except StoreError:
            is_revised = False
        if not is_revised:  # the estimate itself may still be on its way to the store
            retry_queue.retry(ledger, partial(ledger.revise, self._id, record))
        run.tree.changed.fire()
        run.note_late_change()


expected: Newest[str, tuple[Estimated, Callable[[Reply], CallRecord]]] = Newest(1000)
"""Replies that a provider is working on in the background, by their ids."""


def expect(reply_id: str, estimated: Estimated, price: Callable[[Reply], CallRecord]) -> None:
    expected.put(reply_id, (estimated, price))


def settle_fetched(reply_id: str, reply: Reply) -> Routine[None]:
    """The program has fetched a background reply, in its run or outside it."""
    if reply.tokens and not reply.pending and (found := expected.pop(reply_id, None)):
        estimated, price = found
        yield from estimated.replace(price(reply))
