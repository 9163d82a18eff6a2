"""The pages' charts, as inline SVG."""

from collections.abc import Iterator, Sequence

from loopbound.cli.markup import Html, tag
from loopbound.reports.overview import Distribution, Period
from loopbound.reports.statistics import MEASURES, shown
from loopbound.state.bounds import Figure
from loopbound.values.amounts import dollars
from loopbound.values.text import counted

_FAR = 20
"""A limit this many times what was used would flatten the line."""
_LEAST = 2
"""The height of a bar that is not empty. One runaway among 100,000 runs must still be seen."""


def _bar(x: float, width: float, floor: float, scale: float, whole: float, cut: float, title: str) -> Html:
    """The part that a bound cut short is on top of the rest."""
    rest, top = (max(part * scale, _LEAST) if part > 0 else 0 for part in (whole - cut, cut))
    gap = min(width * 0.14, 4)
    return tag(
        "g",
        tag("title", title),
        tag("rect.fine", x=x + gap / 2, y=floor - rest, width=width - gap, height=rest),
        tag("rect.cut", x=x + gap / 2, y=floor - rest - top, width=width - gap, height=top),
    )


def _label(text: str, x: float, y: float, anchor: str = "start", kind: str = "") -> Html:
    return tag("text" + kind, text, x=x, y=y, text_anchor=anchor)


def histogram(measure: str, each: Distribution) -> Html:
    width, top, floor = 250, 22, 92
    step, scale = width / len(each.runs), (floor - top) / max(each.runs)
    is_whole = isinstance(each.spread.max, int)

    def bars() -> Iterator[Html]:
        for index, (runs, cut) in enumerate(zip(each.runs, each.cut_short, strict=True)):
            ends = (index * each.width, (index + 1) * each.width - is_whole)
            span = " to ".join(dict.fromkeys(shown(measure, end) for end in ends))
            if runs:
                yield _bar(index * step, step, floor, scale, runs, cut, f"{span}: {counted(runs, 'run')}")

    if each.limit is None:
        limit = [_label("no limit", width, 11, "end")]
    else:
        text = f"{'latest ' * each.limit_varies}limit {shown(measure, each.limit)}"
        x = (float(each.limit) + is_whole / 2) / each.width * step
        limit = [_label(f"{text} \N{RIGHTWARDS ARROW}", width, 11, "end")]
        if x <= width:
            side = (x - 5, 11, "end") if x > width / 2 else (x + 5, 11, "start")
            limit = [tag("line.limit", x1=x, x2=x, y1=2, y2=floor), _label(text, *side, kind=".limit")]
    return tag(
        "svg",
        bars(),
        tag("line.axis", x1=0, x2=width, y1=floor, y2=floor),
        limit,
        _label("0", 0, floor + 14),
        _label(shown(measure, each.end), width, floor + 14, "end"),
        viewBox=f"0 0 {width} {floor + 18}",
        role="img",
        aria_label=f"How many runs used how much: {MEASURES[measure]}",
    )


def timeline(periods: Sequence[Period], seconds: int) -> Html:
    width, left, top, floor = 620, 62, 10, 170
    most = float(max(period.spend.usd for period in periods)) or 1
    step = (width - left) / max(len(periods), 6)
    form = "%Y-%m-%d" if seconds >= 86_400 else "%b %d %H:%M" if seconds >= 60 else "%H:%M:%S"
    parts = []
    for share in (0, 0.5, 1):
        y = floor - share * (floor - top)
        parts.append(tag("line.grid" if share else "line.axis", x1=left, x2=width, y1=y, y2=y))
        parts.append(_label(dollars(most * share), left - 8, y + 4, "end"))
    for index, period in enumerate(periods):
        x, spend, when = left + index * step, period.spend, f"{period.start:{form}}"
        title = f"{when}: {dollars(spend.usd)}, {counted(spend.runs, 'run')}"
        scale = (floor - top) / most
        parts.append(_bar(x, step, floor, scale, float(spend.usd), float(spend.cut_short_usd), title))
        if index % -(-len(periods) // 5) == 0 and x + step / 2 < width - 36:
            parts.append(_label(when, x + step / 2, floor + 16, "middle"))
    return tag("svg", parts, viewBox=f"0 0 {width} {floor + 22}", role="img", aria_label="Spend over time")


def share_bar(whole: float, cut: float, most: float) -> Html:
    rest, top = (100 * part / (most or 1) for part in (whole - cut, cut))
    return tag(
        "svg.share",
        tag("rect.fine", width=rest, height=1),
        tag("rect.cut", x=rest, width=top, height=1),
        viewBox="0 0 100 1",
        preserveAspectRatio="none",
        aria_hidden="true",
    )


def climb(measure: str, rises: Sequence[tuple[float, Figure]], seconds: float, limit: Figure | None) -> Html:
    """A total that goes up at each of `rises`. A limit far above it is named, and not drawn."""
    width, top, floor = 250, 22, 112
    total = sum(amount for _, amount in rises)
    is_near = limit is not None and limit <= _FAR * total
    scale = (floor - top) / (float(max(total, limit if is_near and limit else 0)) or 1)
    path, height = f"M0 {floor}", 0.0
    for at, amount in rises:
        if amount:
            height += float(amount) * scale
            path += f"H{at / seconds * width:.1f}V{floor - height:.1f}"
    if limit is None or not is_near:
        far = "no limit" if limit is None else f"limit {shown(measure, limit)} \N{UPWARDS ARROW}"
        marks = [_label(far, 0, 14)]
    else:
        y = floor - float(limit) * scale
        line = tag("line.limit", x1=0, x2=width, y1=y, y2=y)
        marks = [line, _label(f"limit {shown(measure, limit)}", 0, y - 8, kind=".limit")]
    return tag(
        "svg",
        tag("path.area", d=f"{path}H{width}V{floor}"),
        tag("path.climb", d=f"{path}H{width}"),
        tag("line.axis", x1=0, x2=width, y1=floor, y2=floor),
        marks,
        _label(f"used {shown(measure, total)}", width, 14, "end"),
        _label("0", 0, floor + 14),
        _label(shown("seconds", seconds), width, floor + 14, "end"),
        viewBox=f"0 0 {width} {floor + 18}",
        role="img",
        aria_label=f"{measure} over time",
    )
