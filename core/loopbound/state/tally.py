"""What a run has spent and holds, as this process knows it, and how far those figures can be trusted."""

from collections import Counter
from operator import add

from loopbound.state.open_hold import OpenHold
from loopbound.state.tree import Tree
from loopbound.values.amounts import ZERO, Amounts

_new = tuple.__new__  # skips the NamedTuple's constructor, which is written in Python


class Tally:
    """It is changed only under the tree's lock."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.spent = ZERO
        self.padding = ZERO
        """By how much the worst cases that were charged for lost usage exceed a fair guess."""
        self.by_label: dict[str, Amounts] = {}
        self.tools: Counter[str] = Counter()
        self.holds: set[OpenHold] = set()
        """Those of this run and of the runs inside it."""
        self.estimates = 0
        """How many charges are estimates."""
        self.hard = True
        self.warnings: dict[str, str] = {}

    def restore(self, spent: Amounts, *, estimated: bool) -> None:
        self.spent, self.estimates = spent, int(estimated)

    def charge(self, amounts: Amounts, label: str, tool: str | None = None) -> None:
        self.spent = _new(Amounts, map(add, self.spent, amounts))
        if label:
            self.by_label[label] = self.by_label.get(label, ZERO).plus(amounts)
        if tool is not None:
            self.tools[tool] += 1

    def count_estimate(self, padding: Amounts, number: int = 1) -> None:
        self.estimates += number
        self.padding = self.padding.plus(padding)
        self._tree.limits_version += 1  # the default bounds leave padding out

    def held(self, besides: OpenHold | None = None) -> Amounts:
        total = ZERO
        with self._tree.lock:
            for hold in self.holds - {besides}:
                total = total.plus(hold.amounts)
        return total

    def calls_of(self, tool: str, besides: OpenHold) -> int:
        """Those that have ended and those that are running."""
        with self._tree.lock:
            return self.tools[tool] + sum(
                (hold.kind, hold.name) == ("tool", tool) for hold in self.holds - {besides}
            )
