"""Keep the keys that URLs carry out of what loopbound reports. HTTP clients quote the URL in their errors."""

import re
from collections.abc import Mapping

_USER_INFO = re.compile(r"(?<=://)[^\s/?#]*@")
_WORD = re.compile(r'[^\s"]+')
_QUERY = re.compile(r"\?|#(?=\w+=)")
_LATER_PARAMETER = re.compile(r"""(&[\w.-]+=)[^\s&"']+""")
_LONG_SEGMENT = re.compile(r"(?<=/)[\w:-]{20,}")
_CHANGE_OF_KIND = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_CHANGES_IN_A_KEY = 5
_PUNCTUATION = "'\\.,:;)]}>"
_DEEPEST = 20


def without_keys(text: str) -> str:
    """Any parameter may be a key, so each URL or path loses its whole query, and its user info.

    So may a part of the path that looks random, as in a webhook's URL.
    """
    if "/" not in text:
        return text
    text = _WORD.sub(_without_query, _USER_INFO.sub("***@", text))
    text = _LONG_SEGMENT.sub(_unless_random, text)
    return _LATER_PARAMETER.sub(r"\1***", text)  # the rest of a query that had a space in it


def _unless_random(segment: re.Match[str]) -> str:
    return "***" if len(_CHANGE_OF_KIND.findall(segment[0])) >= _CHANGES_IN_A_KEY else segment[0]


def _without_query(word: re.Match[str]) -> str:
    url = word[0].rstrip(_PUNCTUATION)
    query = _QUERY.search(url, url.find("/")) if "/" in url else None
    return f"{url[: query.end()]}***{word[0][len(url) :]}" if query and query.end() < len(url) else word[0]


def copy_without_keys(value: object, depth: int = 0) -> object:
    """An error that a tool returned. An object that shows a key is replaced by its text without the key."""
    try:
        text = value if isinstance(value, str) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
    if (safe := without_keys(text)) == text:
        return value
    if depth < _DEEPEST and isinstance(value, Mapping):
        return {without_keys(str(name)): copy_without_keys(each, depth + 1) for name, each in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [copy_without_keys(each, depth + 1) for each in value]
    return safe
