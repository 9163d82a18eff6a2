"""HTML in which a string is always text. Only `tag` makes markup."""

from collections.abc import Iterable
from html import escape

from loopbound.values.text import plain


class Html:
    def __init__(self, source: str) -> None:
        self.source = source


Content = Html | str | None | Iterable["Content"]


def tag(name: str, *children: Content, **attributes: str | float) -> Html:
    """`name` is an element and its classes, as in "td.figure". An attribute's "_" is written "-"."""
    element, *classes = name.split(".")
    pairs = attributes | ({"class": " ".join(classes)} if classes else {})
    opening = "".join(
        f' {key.replace("_", "-")}="{escape(plain(value)) if isinstance(value, str) else round(value, 2)}"'
        for key, value in pairs.items()
    )
    return Html(f"<{element}{opening}>{_source(children)}</{element}>")


def _source(content: Content) -> str:
    if isinstance(content, Html):
        return content.source
    if isinstance(content, str):
        return escape(plain(content))
    return "".join(map(_source, content or ()))
