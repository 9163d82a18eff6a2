"""What the pages have in common. A page is one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from loopbound.cli.markup import Content, Html, tag

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">"""


def document(title: str, *body: Content) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = f"{_HEAD}\n{tag('title', title).source}<style>\n{style}</style></head>"
    return f"{head}\n{tag('body', body).source}</html>\n"


def write_page(path: Path, source: str) -> None:
    """A slip of the shell's completion must not replace the store with its own report."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(15).lower() not in (b"", b"<!doctype html>"):
                raise ValueError(f"{path} exists and is not a web page, so it was left as it is.")
    path.write_text(source, encoding="utf-8")


def theirs(text: str | None, otherwise: str = "none") -> Html:
    """A user's text, whose direction of writing stays its own."""
    return tag("bdi", text) if text else tag("span.muted", otherwise)


def section(title: str, about: str, content: Content) -> Html:
    return tag("section", tag("h2", title), tag("p.muted", about), content)


def tiles(*each: tuple[str, str, str]) -> Html:
    return tag("dl.tiles", (tag("div", tag("dt", a), tag("dd", b), tag("dd.muted", c)) for a, b, c in each))


def table(columns: Mapping[str, str], rows: Iterable[Sequence[Content]]) -> Html:
    """`columns` maps each heading to its cells' class."""
    head = tag("tr", (tag(f"th.{kind}", heading) for heading, kind in columns.items()))
    body = (
        tag("tr", (tag(f"td.{kind}", cell) for kind, cell in zip(columns.values(), row, strict=True)))
        for row in rows
    )
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))
