"""The rules that tell a loop from progress. They see steps as hashes."""

from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import Field

_RESULTS_KEPT = 8
_NAMES_SHOWN = 5
_K = TypeVar("_K")
_V = TypeVar("_V")


class Loop(NamedTuple):
    detail: str
    count: int  # type: ignore[assignment]


@dataclass(slots=True)
class Step:
    """One tool call, or a reply that has none (its `name` is empty)."""

    name: str
    key: str
    """The same for the same call in the same conversation."""
    scope: str
    """Its conversation."""
    turn: int
    """The steps of one reply share a turn, and never count as repeats of each other."""
    place: int = 0
    id: str = ""
    returned: str = ""
    """A hash of what its tool returned, until a request shows what the model is told."""
    arguments: Annotated[object, Field(exclude=True)] = field(default=None, compare=False)
    """Kept to find their echo in an error, and never saved."""
    offered: Annotated[object, Field(exclude=True)] = field(default=None, compare=False)
    """The setup of the request that it answered, with its tools. The next request may offer others."""


class Result(NamedTuple):
    """What came of a step."""

    forms: tuple[str, ...] = ()
    """Its hash as the tool returned it, as the model was shown it, or both. It is new only if each is."""
    error: str = ""
    """For a failure, a hash that leaves out any echo of the arguments."""


@dataclass(slots=True)
class Taken:
    """What is known of a step that was taken since the last progress."""

    name: str
    turn: int
    times: int
    known: bool
    """Its result had been seen before."""
    answered: bool


@dataclass(slots=True)
class NoProgress:
    """The default rules.

    A step or a result not seen before is progress. A step taken again since the last progress is a
    repeat, and the `limit`-th repeat is a loop. So is one error twice `limit` times with no new success.
    """

    limit: int
    window: int
    results: dict[str, list[str]] = field(default_factory=dict)
    taken: dict[str, Taken] = field(default_factory=dict)
    errors: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each error, how many turns had it, and the last of them."""
    repeats: int = 0
    repeated_in: int = 0

    def judge(self, steps: list[Step]) -> Loop | None:
        """Tell whether a turn of these steps is one repeat too many."""
        for step in steps:
            if step.name and step.key not in self.results:
                self._begin_again()
        if not steps or self.repeats + 1 < self.limit:
            return None
        for step in steps:
            taken = self.taken.get(step.key)
            if taken is None or not (taken.known or self.limit == 1):
                return None
        return Loop(self._describe(self.taken[steps[0].key]), self.repeats + 2)

    def record(self, step: Step, result: Result) -> tuple[bool, Loop | None]:
        """Take in a result. Return whether it is new, and any loop of errors."""
        forms, seen = [*result.forms], self.results.get(step.key)
        new = seen is None or (bool(forms) and set(seen).isdisjoint(forms))
        if new:
            self._begin_again(keep=step.turn)
            if not result.error:
                self.errors.clear()
        older = [form for form in seen if form not in forms] if seen else []
        remember(self.results, step.key, (older + forms)[-_RESULTS_KEPT:], self.window)
        taken = self.taken.get(step.key)
        if taken is None or new:
            taken = Taken(step.name, step.turn, 1, not new, bool(result.forms))
        elif taken.turn != step.turn:
            taken = Taken(step.name, step.turn, taken.times + 1, True, bool(result.forms))
            self.repeats += self.repeated_in != step.turn
            self.repeated_in = step.turn
        remember(self.taken, step.key, taken, self.window)
        return new, self._count_error(step, result.error) if result.error else None

    def progress(self) -> None:
        self._begin_again()
        self.errors.clear()

    def copy(self) -> Self:
        return replace(self, results=dict(self.results), taken=dict(self.taken), errors=dict(self.errors))

    def _begin_again(self, keep: int = 0) -> None:
        self.taken = {key: taken for key, taken in self.taken.items() if taken.turn == keep}
        self.repeats = 0

    def _count_error(self, step: Step, error: str) -> Loop | None:
        key = f"{step.scope}/{error}"
        count, turn = self.errors.get(key, (0, 0))
        count += turn != step.turn
        remember(self.errors, key, (count, step.turn), self.window)
        if count < 2 * self.limit:
            return None
        return Loop(f"Tool {step.name!r} gave the same error {count} times, with no success between.", count)

    def _describe(self, step: Taken) -> str:
        if len({taken.turn for taken in self.taken.values()}) > 1:
            return (
                f"The run went round a cycle of {len(self.taken)} steps ({self._names()}): "
                f"{self.repeats + 1} repeats with no new result."
            )
        if not step.name:
            return f"The model gave the same reply {step.times + 1} times."
        tools = "Tool {} was" if len(self.taken) == 1 else "Tools {} were"
        ending = "the result did not change" if step.answered else "no result came back"
        asked = f"asked for {step.times + 1} times with the same arguments"
        return f"{tools.format(self._names())} {asked}, and {ending}."

    def _names(self) -> str:
        names = [repr(taken.name) if taken.name else "a reply" for taken in self.taken.values()]
        return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")


@dataclass(slots=True)
class SameCall:
    """The plain rule: one step more than `limit` times in `window` steps, whatever its results."""

    limit: int
    window: int
    recent: list[tuple[str, int]] = field(default_factory=list)

    def judge(self, steps: list[Step]) -> Loop | None:
        for step in steps:
            count = 1 + sum(key == step.key for key, _ in self.recent)
            if count > self.limit:
                what = f"Tool {step.name!r} was asked for with the same arguments"
                what = what if step.name else "The model gave the same reply"
                return Loop(f"{what} {count} times within {self.window} steps.", count)
        return None

    def record(self, step: Step, result: Result) -> tuple[bool, Loop | None]:
        if (step.key, step.turn) not in self.recent:
            self.recent.append((step.key, step.turn))
            del self.recent[: 1 - self.window]
        return False, None

    def progress(self) -> None:
        self.recent.clear()


def remember(memory: dict[_K, _V], key: _K, value: _V, most: int) -> None:
    """Put an entry last, and drop the oldest when there are too many."""
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
