"""One run as a page: its calls and waits on a timeline, and its spend climbing towards each limit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from loopbound.cli.charts import climb
from loopbound.cli.layout import document, section, table, theirs, tiles
from loopbound.cli.markup import Content, Html, tag
from loopbound.cli.output import clipped, cost, moment, named, step_note
from loopbound.reports.records import RunRecord, StepRecord
from loopbound.reports.statistics import shown
from loopbound.values.text import counted

_CLIMBS = {
    "usd": "Cost",
    "model_calls": "Model calls",
    "tokens": "Tokens",
    "tool_calls": "Tool calls",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
}
_KEYS = {
    "fine": "model call",
    "tool": "tool call",
    "cut": "failed or estimated",
    "room": "waiting for room",
    "person": "waiting for a person",
}


class _Call(NamedTuple):
    """A step, with its times in seconds from the run's start."""

    number: int
    step: StepRecord
    asked: float
    sent: float
    ended: float


def run_page(run: RunRecord, steps: Sequence[StepRecord], limit: int) -> str:
    calls = []
    for number, step in enumerate(steps, 1):
        sent = max(0, (step.started - run.started).total_seconds())
        asked = max(0, sent - step.waited_for_room - step.waited_for_person)
        calls.append(_Call(number, step, asked, sent, sent + step.usage.seconds))
    length = max(run.usage.seconds, 0.001, *(call.ended for call in calls))
    about = {"name": run.name, "tenant": run.tenant, "task": run.task}
    header = tag(
        "header",
        tag("h1", "Run ", theirs(run.run_id)),
        tag(
            "p", f"Started {moment(run.started)} UTC", ([f", {k} ", theirs(v)] for k, v in about.items() if v)
        ),
    )
    charts = section(
        "Use against limits", "As each call ended.", tag("div.charts", _climbs(run, calls, length))
    )
    timeline = section(
        "Timeline", "A row for each model or tool, and more where calls overlap.", _timeline(calls, length)
    )
    rest = [charts, timeline, _steps(calls, limit)] if calls else tag("section", "It has made no call.")
    return document("loopbound run", header, _totals(run, steps), _notes(run), rest)


def _totals(run: RunRecord, steps: Sequence[StepRecord]) -> Html:
    usage, limits = run.usage, run._limits_now()
    waited = sum(step.waited_for_room + step.waited_for_person for step in steps)
    cached = sum(step.cached_tokens for step in steps)
    deadline = f"of {shown('seconds', limits['seconds'])}" if "seconds" in limits else "no deadline"
    return tiles(
        ("Status", run.status, f"bound: {run.stop.bound}" if run.stop else "no bound fired"),
        ("Spend", cost(usage), f"{counted(usage.tokens, 'token')}, {cached:,} cached"),
        ("Model calls", f"{usage.model_calls:,}", counted(usage.tool_calls, "tool call")),
        (
            "Time",
            shown("seconds", usage.seconds),
            deadline + f"; calls waited {shown('seconds', waited)}" * bool(waited),
        ),
    )


def _notes(run: RunRecord) -> Html | None:
    notes = [("stop", run.stop.detail)] if run.stop else []
    notes += [("where", line) for line in run.diagnosis.lines()] if run.diagnosis else []
    notes += [("warning", warning) for warning in run.warnings]
    notes += [("note", "Some calls had no true upper bound.")] * (not run.hard)
    lines = [tag("p", tag("code.bound", kind), " ", theirs(text)) for kind, text in notes]
    return tag("section.notes", lines) if lines else None


def _climbs(run: RunRecord, calls: Sequence[_Call], length: float) -> Iterator[Html]:
    ended = sorted((call for call in calls if call.step.state != "open"), key=lambda call: call.ended)
    limits = run._limits_now()
    for measure, title in _CLIMBS.items():
        if measure in limits or measure == "usd":
            rises = [(call.ended, getattr(call.step.usage, measure)) for call in ended]
            yield tag("figure", tag("figcaption", title), climb(measure, rises, length, limits.get(measure)))


def _timeline(calls: Sequence[_Call], length: float) -> Content:
    groups = defaultdict(list)
    for call in calls:
        groups[call.step.name, call.step.label, call.step.kind].append(call)
    rows = [
        [
            tag("div", theirs(clipped(named(name))), tag("small", theirs(clipped(label))) if label else None),
            tag("div.lanes", (tag("div", (_bars(call, length) for call in lane)) for lane in _lanes(group))),
        ]
        for (name, label, _), group in groups.items()
    ]
    ticks = tag("div.ticks", (tag("span", shown("seconds", length * n / 4)) for n in range(5)))
    legend = tag("p.legend", (tag("span", tag(f"i.{kind}"), words) for kind, words in _KEYS.items()))
    return [tag("div.timeline", rows, tag("div"), ticks), legend]


def _lanes(calls: Iterable[_Call]) -> list[list[_Call]]:
    """As few lanes as keep overlapping calls apart."""
    lanes: list[list[_Call]] = []
    ends: list[tuple[float, int]] = []
    for call in sorted(calls, key=lambda call: call.asked):
        if ends and ends[0][0] <= call.asked + 0.005:  # a call's start and its length come from two clocks
            index = heappop(ends)[1]
        else:
            index = len(lanes)
            lanes.append([])
        lanes[index].append(call)
        heappush(ends, (call.ended, index))
    return lanes


def _bars(call: _Call, length: float) -> Iterator[Html]:
    def bar(kind: str, start: float, end: float, title: str) -> Html:
        place = f"left:{start / length:.3%};width:{(end - start) / length:.3%}"
        return tag(f"i.{kind}", style=place, title=f"Step {call.number:,}: {title}")

    step = call.step
    answered = min(call.sent, call.asked + step.waited_for_person)
    if step.waited_for_person:
        yield bar("person", call.asked, answered, f"{shown('seconds', step.waited_for_person)} for a person")
    if step.waited_for_room:
        yield bar("room", answered, call.sent, f"{shown('seconds', step.waited_for_room)} for room")
    kind = "cut" if step.error or step.usage.estimated else "tool" if step.kind == "tool" else "fine"
    figures = (
        f"{shown('seconds', step.usage.seconds)}, {counted(step.usage.tokens, 'token')}, {cost(step.usage)}"
    )
    yield bar(kind, call.sent, length if step.state == "open" else call.ended, figures)


def _steps(calls: Sequence[_Call], limit: int) -> Html:
    columns = {"Step": "figure", "At": "figure", "Name": "text", "Node or agent": "text"}
    columns |= dict.fromkeys(("Tokens", "Cached", "Cost", "Time"), "figure") | {"Note": "text"}
    rows: Iterable[list[Content]] = (
        [
            *(f"{number:,}", shown("seconds", sent), theirs(step.name), theirs(step.label, "")),
            *(f"{step.usage.tokens:,}", f"{step.cached_tokens:,}", cost(step.usage)),
            *(shown("seconds", step.usage.seconds), theirs(step_note(step), "")),
        ]
        for number, step, _, sent, _ in calls[-limit:]
    )
    about = f"The last {limit:,} of {len(calls):,}. Raise --limit for more." if len(calls) > limit else ""
    return section("Steps", about, table(columns, rows))
