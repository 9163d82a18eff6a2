"""The names of tools: which a request offers, and which two are surely meant to be the same."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

_TOOL_LISTS = ("tools", "functions", "toolConfig")
_SCHEMAS = frozenset({"parameters", "input_schema", "inputSchema", "parametersJsonSchema", "output_schema"})
_NAMESPACE = re.compile(r".*(?:__|[./:])")
_WORD = re.compile(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])|[^\W_]+")


def offered_by(setup: object) -> set[str]:
    """The tools in a request's options, in any API's spelling."""
    names, parts = set[str](), [setup.get(key) for key in _TOOL_LISTS] if isinstance(setup, dict) else []
    while parts:
        if isinstance(part := parts.pop(), list):
            parts += part
        elif isinstance(part, dict):
            names.update([name] if isinstance(name := part.get("name"), str) else ())
            parts += [value for key, value in part.items() if key not in _SCHEMAS]
    return names


def nearest(name: str, others: Iterable[str]) -> str:
    return get_close_matches(name, sorted(others), 1, 0)[0]


def is_misspelling(one: str, other: str) -> bool:
    """Whether they differ only by a slip of the hand, by case, by the order of words or by a server's prefix.

    Names that begin differently, such as get_file and set_file, are different tools.
    """
    first, second = (
        [word.lower() for word in _WORD.findall(_NAMESPACE.sub("", name))] for name in (one, other)
    )
    if sorted(first) == sorted(second):
        return True
    a, b = "".join(first), "".join(second)
    edits = SequenceMatcher(None, a, b).get_opcodes()
    slips = sum(max(i2 - i1, j2 - j1) for kind, i1, i2, j1, j2 in edits if kind != "equal")
    return a[:1] == b[:1] and (slips <= 1 or (slips == 2 and sorted(a) == sorted(b)))
