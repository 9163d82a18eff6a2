"""The rules that tell a loop from progress. They see steps as hashes."""

from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self, TypeVar

from pydantic import Field

_RESULTS_KEPT = 8
_NAMES_SHOWN = 5
_K = TypeVar("_K")
_V = TypeVar("_V")


MISSING = "missing"
"""The error of every call of a tool that was not offered."""

_IF_FAILING = "Fix the tool, or have its error tell the model what to do instead."
_IF_MISSING = "Offer the tool that the model asks for, or take its name out of the prompt."
_IF_UNANSWERED = "Send each tool's result back to the model, under the id of its call."
_IF_UNCHANGED = "Mark a tool that waits with ToolRule(polling=True), or change Budget(repeats=...)."
_IF_SAME_REPLY = (
    "Check the code that asks again: it may never accept this reply. Or change Budget(repeats=...)."
)
_IF_CYCLE = "Give the agent a way to finish or give up."


class Loop(NamedTuple):
    detail: str
    count: int  # type: ignore[assignment]
    advice: str = ""
    """What its cause calls for."""
    is_suspected: bool = False
    """It may yet be healthy work, so the model is told and the run goes on."""


@dataclass(slots=True)
class Step:
    """One tool call, or a reply that has none (its `name` is empty)."""

    name: str
    key: str
    """Its conversation, a slash, and a hash that is the same for the same call."""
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
    is_stale: bool = False
    """It is a reply that said nothing new to a request that showed nothing new."""

    @property
    def conversation(self) -> str:
        return self.key.partition("/")[0]


class Result(NamedTuple):
    """What came of a step."""

    forms: tuple[str, ...] = ()
    """Its hashes. It is new only if each is."""
    error: str = ""
    """For a failure, a hash that leaves out any echo of the arguments."""
    of_attempt: bool = False
    """The call that failed was a query or a command, and not just the name of its target."""
    returned: str = ""
    """For a result that the model was shown, its hash as the tool returned it. That may be all that is known
    of the same result at another time, when no request showed it."""


@dataclass(slots=True)
class Taken:
    """What is known of a step that was taken since the last progress."""

    name: str
    turn: int
    times: int
    known: bool
    """Its result had been seen before."""
    answered: bool
    error: str = ""


@dataclass(slots=True)
class NoProgress:
    """The default rules.

    A step or a result not seen before is progress. A step taken again since the last progress is a
    repeat, and the `limit`-th repeat is a loop. So is one error twice `limit` times with no new success.
    If that error is for different targets, it is only suspected then, and a loop at four times `limit`.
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
        detail, advice = self._describe(self.taken[steps[0].key])
        return Loop(detail, self.repeats + 2, advice)

    def record(self, step: Step, result: Result) -> tuple[bool, Loop | None]:
        """Take in a result. Return whether it is progress, and any loop of errors."""
        forms, seen = [*filter(None, (*result.forms, result.returned))], self.results.get(step.key)
        new = seen is None or (
            bool(forms) and set(seen).isdisjoint(result.forms) and seen != [result.returned]
        )
        if is_progress := new and not step.is_stale:
            self._begin_again(keep=step.turn)
            if not result.error:
                self.errors.clear()
        # An error that names no new target, for a query or a command, answers one thing tried in other words.
        is_retry = result.of_attempt and any(forms[0] in each for each in self.results.values())
        older = [form for form in seen if form not in forms] if seen else []
        remember(self.results, step.key, (older + forms)[-_RESULTS_KEPT:], self.window)
        taken = self.taken.get(step.key)
        if taken is None or new:
            taken = Taken(step.name, step.turn, 1, not new, bool(result.forms), result.error)
        elif taken.turn != step.turn:
            taken = Taken(step.name, step.turn, taken.times + 1, True, bool(result.forms), result.error)
            self.repeats += self.repeated_in != step.turn
            self.repeated_in = step.turn
        remember(self.taken, step.key, taken, self.window)
        return is_progress, self._count_error(step, result.error, is_retry) if result.error else None

    def progress(self, keep: int = 0) -> None:
        """Begin to count again, from the steps of the turn `keep`."""
        self._begin_again(keep)
        self.errors.clear()

    def copy(self) -> Self:
        return replace(self, results=dict(self.results), taken=dict(self.taken), errors=dict(self.errors))

    def _begin_again(self, keep: int = 0) -> None:
        self.taken = {key: taken for key, taken in self.taken.items() if taken.turn == keep}
        self.repeats = 0

    def _count_error(self, step: Step, error: str, is_retry: bool) -> Loop | None:
        key = f"{step.conversation}/{error}"
        count, turn = self.errors.get(key, (0, 0))
        count += turn != step.turn
        remember(self.errors, key, (count, step.turn), self.window)
        if count < 2 * self.limit:
            return None
        if error == MISSING:
            return Loop(
                f"The model asked {count} times for a tool that it was not offered.", count, _IF_MISSING
            )
        detail = f"Tool {step.name!r} gave the same error {count} times, with no success between."
        if is_retry:
            return Loop(detail, count, _IF_FAILING)
        if count >= 4 * self.limit:
            return Loop(detail, count, f"{_IF_FAILING} If the errors are findings, raise Repeats(limit=...).")
        return Loop(detail, count, _IF_FAILING, is_suspected=True) if count == 2 * self.limit else None

    def _describe(self, step: Taken) -> tuple[str, str]:
        """What happened, and the advice that fits it."""
        if len({taken.turn for taken in self.taken.values()}) > 1:
            cycle = f"The run went round a cycle of {len(self.taken)} steps ({self._names()})"
            failing = next((taken.name for taken in self.taken.values() if taken.error), None)
            advice = (
                f"Tool {failing!r} failed in it. {_IF_FAILING}" if failing else f"{_IF_CYCLE} {_IF_UNCHANGED}"
            )
            return f"{cycle}: {self.repeats + 1} repeats with no new result.", advice
        if not step.name:
            return f"The model gave the same reply {step.times + 1} times.", _IF_SAME_REPLY
        if step.error == MISSING:
            ending, advice = "no such tool was offered", _IF_MISSING
        elif step.error:
            ending, advice = "failed with the same error each time", _IF_FAILING
        elif step.answered:
            ending, advice = "the result did not change", _IF_UNCHANGED
        else:
            ending, advice = "no result came back", _IF_UNANSWERED
        tools = "Tool {} was" if len(self.taken) == 1 else "Tools {} were"
        asked = f"asked for {step.times + 1} times with the same arguments"
        return f"{tools.format(self._names())} {asked}, and {ending}.", advice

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
                advice = _IF_UNCHANGED if step.name else _IF_SAME_REPLY
                return Loop(f"{what} {count} times within {self.window} steps.", count, advice)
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
