"""Users' text, made safe for a terminal or a log."""

import unicodedata

from loopbound.values.urls import without_keys

_HIDDEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelled with them


def plain(text: str) -> str:
    """Control codes, line breaks and changes of direction become visible escapes."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _HIDDEN and c not in _JOINERS else c for c in text
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def described(error: BaseException) -> str:
    """An error as loopbound may show it."""
    return without_keys(in_full(error))


def in_full(error: BaseException) -> str:
    """An error's type and message, even if its `__str__` raises."""
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return f"{type(error).__name__}: {error.args!a}"
