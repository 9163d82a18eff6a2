"""The narrow interface through which runs reach a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from loopbound.values.amounts import FIRST_SPEND_FIELD, ZERO, Amounts, Limits
from loopbound.values.outcome import Stop
from loopbound.values.periods import Schedule


class StoreError(Exception):
    """The store could not do what was asked. The message names the cause and holds no password."""


class RunGone(StoreError):
    """The run was pruned or evicted, so trying again cannot help."""


class RunFinished(ValueError):
    """A finished run's id was used again."""


RESERVE = "reserve"
"""The kind of hold that sets money aside for its run's later calls. It is never settled."""

USD = Amounts._fields.index("usd")

Mode = Literal["enforce", "backstop", "warn", "per_call"]
"""When an account refuses a hold: if it does not fit; if its tokens or money are used up already; never; if
the hold alone is over a limit."""


class Account(NamedTuple):
    """Something that a hold draws on.

    An account of a run (`run_id` is set) lives and is pruned with that run: `key` is "" for the
    run's total, or names a part of it. A shared account has no `run_id`, and one balance for each
    period, on the store's clock. A limit that an operator set for its key replaces `limits.usd`.
    """

    run_id: str | None
    key: str
    limits: Limits
    period: Schedule = None
    keep: Amounts = ZERO
    """Room that the hold must leave free."""
    mode: Mode = "enforce"
    store: "Ledger | None" = None
    """Where it is kept: the store of the run that names it."""


class Balance(NamedTuple):
    """An account as a hold found it, not counting that hold. `limits` are those in force."""

    spent: Amounts
    held: Amounts
    limits: Limits
    resets_at: float | None = None
    """When a shared account's period ends, in Unix seconds on the store's clock."""
    reserved: int = 0
    """Money that other runs have set aside. No call waits for it, as those runs may wait for that call."""

    def room(self, account: Account, held: Amounts | None = None) -> dict[int, int]:
        """What a new hold may take of each field that limits it, by the field's place in `Amounts`.

        `held` stands in for the open holds, to ask what there would be once some of them have settled.
        """
        room: dict[int, int] = {}
        for index, limit in enumerate(() if account.mode == "warn" else self.limits):
            if limit is not None:
                left = limit - self.spent[index] - account.keep[index] - (index == USD) * self.reserved
                if account.mode == "per_call":
                    room[index] = limit
                elif account.mode == "enforce" or index < FIRST_SPEND_FIELD:
                    room[index] = left - (held or self.held)[index]
                elif left <= 0:
                    room[index] = left
        return room


class HoldRequest(NamedTuple):
    id: str
    run_id: str
    """The innermost run."""
    root_id: str
    accounts: tuple[Account, ...]
    amounts: Amounts
    kind: str
    """"model", "embedding", "tool" or RESERVE."""
    name: str
    label: str = ""
    prepaid: bool = False
    """The cost is certain, so it counts as spent at once and nobody waits for it."""
    late: bool = False
    """The call was made while the store was down, so no limit, stop or freeze refuses it."""
    choose: Callable[[tuple[Balance, ...]], Amounts | None] | None = None
    """Picks the amounts in place of `amounts`, from the balances in the hold's own transaction. None refuses.

    It takes no lock and may be called again; the last answer stands.
    """

    def judge(self, balances: tuple[Balance, ...]) -> Amounts | None:
        """The amounts to take, or None if they do not fit. A field that they do not draw on never refuses."""
        if self.late:
            return self.amounts
        amounts = self.choose(balances) if self.choose else self.amounts
        for account, balance in zip(self.accounts, balances, strict=True) if amounts else ():
            for index, room in balance.room(account).items():
                if amounts and amounts[index] > max(room, 0):
                    return None
        return amounts


class Verdict(NamedTuple):
    granted: bool
    balances: tuple[Balance, ...]
    """One for each of the hold's accounts, in order."""
    killed: "Kill | None" = None


class Kill(NamedTuple):
    """A stop from outside: the run was stopped, or a shared account that it is under was frozen."""

    run_id: str | None
    key: str | None
    reason: str


class CallRecord(NamedTuple):
    """How a held call went."""

    amounts: Amounts
    seconds: float = 0
    estimated: bool = False
    error: str | None = None
    fingerprint: str = ""
    """Equal for calls that are the same."""
    arguments: str | None = None
    cached: int = 0
    """How many of the input tokens were read from the provider's cache."""
    waited_for_room: float = 0
    """Seconds before the hold, spent waiting for other calls to settle."""
    waited_for_person: float = 0


class RunStart(NamedTuple):
    run_id: str
    root_id: str
    parent_id: str | None
    name: str
    task: str | None
    tenant: str | None
    limits: Mapping[str, str]
    """Each bound in force, as a decimal number (dollars for `usd`), for reports."""
    seed: str = ""
    """What the key of its fingerprints is made from. The first is kept until the run finishes."""


class SavedRun(NamedTuple):
    """What earlier lives of a run left behind."""

    resumed: bool = False
    seconds: float = 0
    """Since the first start, on the store's clock, less the time between a pause and its resume."""
    used: Amounts = ZERO
    """Spent plus held."""
    estimated: bool = False
    grants: Mapping[str, int] = {}
    memory: str | None = None
    seed: str = ""


class RunEnd(NamedTuple):
    run_id: str
    status: str
    stop: Stop | None
    seconds: float
    hard: bool
    memory: str | None = None
    warnings: tuple[str, ...] = ()
    amends: bool = False
    """The run has closed already, and this is news of work that outlived it, such as a stream."""
    diagnosis: str | None = None
    """JSON: places in the program and types of error, never text."""


class Ledger(ABC):
    """Each method is atomic, safe from any thread, and raises `StoreError` promptly when it cannot work."""

    durable: bool
    """Other processes see it. Its methods block, so they are kept off event loops."""
    address = ""
    """A hash of where it is, which is the same in every process."""

    @abstractmethod
    def open_run(self, start: RunStart) -> SavedRun:
        """Begin a run, or join or resume the one with this id. Raises `RunFinished` if it has finished."""

    @abstractmethod
    def hold(self, hold: HoldRequest) -> Verdict:
        """Take what `hold.judge` gives from every account, unless one is killed or frozen.

        A granted hold replaces an open one with the same id; a refused one leaves that in place.
        A closed run's accounts can still be drawn on, by work that outlives the run.
        """

    @abstractmethod
    def settle(self, hold_id: str, step: CallRecord | None, memory: Mapping[str, str] | None = None) -> None:
        """Turn a hold into the step's charge and record it, or with None release it, exactly once.

        The charge goes to the periods that the hold was taken in. A prepaid hold, or one that
        expired into an estimated charge, is corrected. `memory` is saved for each run id in it.
        """

    @abstractmethod
    def revise(self, hold_id: str, step: CallRecord) -> bool:
        """Replace the figures of a step that was settled as an estimate, even if an operator corrected it.

        Its accounts and periods stay the same, and no limit refuses it. False if there is no such step.
        """

    @abstractmethod
    def balances(self, accounts: Sequence[Account]) -> tuple[Balance, ...]:
        """The accounts as a hold would find them now. Nothing is written."""

    @abstractmethod
    def adjust(self, run_id: str, grants: Mapping[str, int]) -> Mapping[str, int]:
        """Add to a run's grants, and return their totals."""

    @abstractmethod
    def poll(
        self, run_ids: Collection[str], keys: Collection[str], waiting: Mapping[str, str] | None = None
    ) -> list[Kill]:
        """Tell the store that this process, its holds and these runs are alive; return their kills.

        `waiting` says, by run id, what a run is waiting for. It is saved when the leases are renewed.
        """

    @abstractmethod
    def close_run(self, end: RunEnd) -> SavedRun:
        """Record how a run ended. A paused one can be opened again, and a complete one amended."""

    @abstractmethod
    def get(self, key: str) -> tuple[str | None, float]:
        """A shared value, and the store's clock in Unix seconds."""

    @abstractmethod
    def update(self, key: str, change: Callable[[str | None, float], str | None]) -> str | None:
        """Replace a shared value with `change(value, clock)`, and return the old one. None means absent.

        `change` takes no lock and may be called again; the last answer stands.
        """

    def compare_and_set(self, key: str, old: str | None, new: str | None) -> bool:
        """Replace a shared value if it is still `old`."""
        return self.update(key, lambda found, _: new if found == old else found) == old
