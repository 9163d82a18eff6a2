"""Where and why a run spent what it did. It holds places and types of errors, never a run's text."""

from decimal import Decimal

from loopbound.values.amounts import dollars
from loopbound.values.base import Report
from loopbound.values.text import counted

_LEAST_FOR_A_LOOP = 3


class Source(Report):
    """One place in the program that made model calls."""

    label: str = ""
    """The node, agent or task."""
    frames: tuple[str, ...] = ()
    """The nearest lines of the program's own code, innermost first: "extract (billing/agent.py:41)"."""
    calls: int
    """How many model calls it made."""
    side_by_side: bool = False
    """Its calls overlapped, so they were a fan-out and no loop."""
    repeats: int = 0
    """How many of them showed the model nothing new."""
    first_input: int = 0
    """The input tokens of its first call."""
    last_input: int = 0
    """The input tokens of its last call."""

    def where(self, *, briefly: bool = False) -> str:
        """Its label and its code, in words.

        Args:
            briefly: Leave out who called that code.
        """
        callers = [] if briefly else [each for each in self.frames[1:] if not each.startswith("<")]
        code = ", called from ".join([*self.frames[:1], *callers])
        return f'"{self.label}"{": " * bool(code)}{code}' if self.label else code


class Failures(Report):
    """A model or a tool that failed."""

    kind: str
    """"model" or "tool"."""
    name: str
    """The model's or the tool's."""
    times: int
    """How many of its calls failed."""
    error: str
    """The type of its last error, or the HTTP status."""


class Diagnosis(Report):
    """Where a run's calls came from, and what went wrong with them."""

    sources: tuple[Source, ...] = ()
    """The places that made most of the model calls, the busiest first."""
    failures: tuple[Failures, ...] = ()
    """What failed more than once, the most frequent first."""
    in_flight: tuple[str, ...] = ()
    """The calls that the deadline cut off."""
    cache_lost_at: int | None = None
    """The model call at which the provider's prompt cache stopped hitting."""
    cache_lost_usd: Decimal = Decimal(0)
    """What those misses cost."""

    def lines(self) -> list[str]:
        """The same in sentences."""
        lines = [_came_from(source) for source in self.sources if source.where()]
        facts = [
            f'{f.kind.title()} "{f.name}" failed {counted(f.times, "time")} ({f.error}).'
            for f in self.failures
        ]
        for source in self.sources[:1] if lines else ():
            if source.repeats:
                facts.insert(0, f"{source.repeats:,} of those showed the model nothing new.")
            if source.last_input > 1.5 * source.first_input > 0 and not source.side_by_side:
                facts.insert(
                    0, f"Its input grew from {source.first_input:,} to {source.last_input:,} tokens."
                )
        lines[1:1] = [" ".join(facts)] * bool(facts)
        if self.in_flight:
            lines.append(f"In flight at the deadline: {', '.join(self.in_flight)}.")
        if self.cache_lost_at:
            cost = dollars(self.cache_lost_usd)
            lines.append(
                f"The prompt cache stopped hitting at model call {self.cache_lost_at:,}, which cost {cost}."
            )
        return lines


def _came_from(source: Source) -> str:
    what = "one fan-out, in " if source.side_by_side else "one loop, in "
    calls = counted(source.calls, "model call")
    return f"{calls} came from {what * (source.calls >= _LEAST_FOR_A_LOOP)}{source.where()}."
