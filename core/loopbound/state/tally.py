"""What a run has spent and holds, as this process knows it, and how far those figures can be trusted."""

from collections import Counter
from operator import add

from loopbound.state.tree import Tree
from loopbound.values.amounts import ZERO, Amounts

_new = tuple.__new__  # skips the NamedTuple's constructor, which is written in Python


class Tally:
    """`hold`, `release` and `charge` are called with the tree's lock."""

    def __init__(self, tree: Tree) -> None:
        self._lock = tree.lock
        self.spent = ZERO
        self.padding = ZERO
        """By how much the worst cases that were charged for lost usage exceed a fair guess."""
        self.by_label: dict[str, Amounts] = {}
        self.tools: Counter[str] = Counter()
        self.holds: dict[str, tuple[Amounts, str | None]] = {}
        """The amounts of each open hold by its id, with the tool's name if it is for a tool."""
        self.estimates = 0
        """How many charges are estimates."""
        self.hard = True
        self.warnings: dict[str, str] = {}

    def restore(self, spent: Amounts, *, estimated: bool) -> None:
        self.spent, self.estimates = spent, int(estimated)

    def hold(self, hold_id: str, amounts: Amounts, tool: str | None) -> None:
        self.holds[hold_id] = amounts, tool

    def release(self, hold_id: str, charge: Amounts | None = None, label: str = "") -> None:
        _, tool = self.holds.pop(hold_id, (ZERO, None))
        if charge is not None:
            self.spent = _new(Amounts, map(add, self.spent, charge))
            if label:
                self.by_label[label] = self.by_label.get(label, ZERO).plus(charge)
            if tool is not None:
                self.tools[tool] += 1

    def count_estimate(self, padding: Amounts, number: int = 1) -> None:
        self.estimates += number
        self.padding = self.padding.plus(padding)

    def held(self, besides: str = "") -> Amounts:
        total = ZERO
        with self._lock:
            for hold_id, (amounts, _) in self.holds.items():
                if hold_id != besides:
                    total = total.plus(amounts)
        return total

    def calls_of(self, tool: str, besides: str) -> int:
        """Those that have ended and those that are running."""
        with self._lock:
            running = sum(name == tool and hold_id != besides for hold_id, (_, name) in self.holds.items())
            return self.tools[tool] + running

    def warn(self, key: str, text: str) -> None:
        self.warnings.setdefault(key, text)

    def clear_hard(self) -> None:
        self.hard = False
