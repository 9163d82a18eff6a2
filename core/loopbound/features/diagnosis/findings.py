"""Add up a run's calls by the place that made them, and draw a conclusion."""

from dataclasses import dataclass, field

from loopbound.calls.model_call import ModelCall
from loopbound.features.diagnosis.frames import Frames, shown
from loopbound.stores.ledger import CallRecord
from loopbound.values.amounts import to_usd
from loopbound.values.diagnosis import Diagnosis, Failures, Source
from loopbound.values.prompt import Tokens

_MOST_KEPT = 256
_MOST_SAVED, _MOST_SHOWN = 10, 3
_OFTEN = 3


@dataclass(slots=True)
class _Place:
    calls: int = 0
    overlaps: int = 0
    repeats: int = 0
    first_input: int = 0
    last_input: int = 0
    cached: int = 0
    """The most input that the provider's cache has served."""
    conversation: int = -1
    last_miss: tuple[int, int] | None = None
    """If its last call missed the cache: that call's number, and the cost that is not counted yet."""
    asked: set[int] = field(default_factory=set)
    """Hashes of what its requests newly showed."""


@dataclass(slots=True)
class _Record:
    """Of one model or tool."""

    calls: int = 0
    failures: int = 0
    error: str = ""
    is_failing: bool = False


class Findings:
    """It is changed and read under the tree's lock."""

    _calls = _cache_lost_usd = 0
    _cache_lost_at: int | None = None

    def __init__(self) -> None:
        self._places: dict[tuple[str, Frames], _Place] = {}
        self._records: dict[tuple[str, str], _Record] = {}
        self.earlier: list[Source] = []
        """The places of its lives before a pause."""
        self.cut_off: dict[str, float] = {}
        """The calls that the deadline interrupted, with the seconds that each had taken."""

    def note_model_call(self, call: ModelCall, frames: Frames, record: CallRecord) -> None:
        self._calls += 1
        if not (place := self._places.get(key := (call.scope.label, frames))):
            place = _Place()
            if len(self._places) < _MOST_KEPT:
                self._places[key] = place
        place.calls += 1
        place.overlaps += call.in_flight.came_beside_others
        if record.error or record.estimated:
            return
        tokens = record.amounts.input_tokens
        if (
            record.cached * 2 < place.cached
            and tokens >= place.last_input
            and (rates := call.given and call.rates)
        ):
            missed = min(place.cached, tokens) - record.cached
            usd = rates.cost(Tokens(missed, 0), None) - rates.cost(Tokens(missed, 0, missed), None)
            self._note_miss(place, usd, is_same_conversation=call.conversation == place.conversation)
        else:
            place.last_miss = None
        place.conversation = call.conversation
        place.first_input, place.last_input = place.first_input or tokens, tokens
        place.cached = max(place.cached, record.cached)
        if call.prompt.shows and not (call.results or call.in_flight.came_beside_others):
            place.repeats += (asked := hash(tuple(call.prompt.shows))) in place.asked
            if len(place.asked) < _MOST_KEPT:
                place.asked.add(asked)

    def _note_miss(self, place: _Place, usd: int, *, is_same_conversation: bool) -> None:
        """A new task's first call is bound to miss, so that counts only if the next one misses too."""
        if place.last_miss or is_same_conversation:
            first, earlier_usd = place.last_miss or (self._calls, 0)
            self._cache_lost_at = self._cache_lost_at or first
            self._cache_lost_usd, usd = self._cache_lost_usd + earlier_usd + usd, 0
        place.last_miss = self._calls, usd

    def note_ending(self, kind: str, name: str, error: str | None) -> None:
        if not (record := self._records.get((kind, name))):
            if len(self._records) == _MOST_KEPT:
                return
            record = self._records[kind, name] = _Record()
        record.calls += 1
        record.is_failing = bool(error)
        if error:
            record.failures, record.error = record.failures + 1, error

    def of_a_whole_run(self) -> Diagnosis | None:
        """A run that completed needs a word only if it lost its cache."""
        if not (self._cache_lost_at and self._cache_lost_usd > 0):
            return None
        return Diagnosis(cache_lost_at=self._cache_lost_at, cache_lost_usd=to_usd(self._cache_lost_usd))

    def sources(self) -> list[Source]:
        """The busiest places, the busiest first."""
        found = {(each.label, each.frames): each for each in self.earlier}
        for (label, frames), place in sorted(self._places.items(), key=lambda item: -item[1].calls)[
            :_MOST_SAVED
        ]:
            before = found.get(key := (label, shown(frames))) or Source(calls=0)
            found[key] = Source(
                label=label,
                frames=key[1],
                calls=before.calls + place.calls,
                side_by_side=place.overlaps * 2 > place.calls,
                repeats=before.repeats + place.repeats,
                first_input=before.first_input or place.first_input,
                last_input=place.last_input,
            )
        return sorted(found.values(), key=lambda each: -each.calls)[:_MOST_SAVED]

    def of_a_stopped_run(self, in_flight: list[str]) -> Diagnosis:
        busiest = self.sources()[:_MOST_SHOWN]
        failed = sorted(self._records.items(), key=lambda item: -item[1].failures)[:_MOST_SHOWN]
        return Diagnosis(
            **(self.of_a_whole_run() or Diagnosis()).model_dump(include={"cache_lost_at", "cache_lost_usd"}),
            sources=tuple(each for each in busiest if each.calls * 3 >= busiest[0].calls),
            failures=tuple(
                Failures(kind=kind, name=name, times=record.failures, error=record.error)
                for (kind, name), record in failed
                if record.failures > 1
            ),
            in_flight=tuple(in_flight[:_MOST_SHOWN]),
        )

    def advice(self) -> str | None:
        """What to change, if the run was not making progress."""
        for (kind, name), record in self._records.items():
            if record.is_failing and record.failures >= _OFTEN and record.failures * 2 >= record.calls:
                if kind == "tool":
                    return f'Fix tool "{name}", or give it a Breaker. A higher bound buys more failures.'
                return f'Find out why calls to "{name}" fail ({record.error}): each retry counts as a call.'
        if any(
            place.repeats >= _OFTEN and place.repeats * 2 >= self._calls for place in self._places.values()
        ):
            return "It asked the same thing again and again. Change the prompt on a retry, or give up sooner."
        return None
