"""Users' text, made safe for a terminal or a log."""

import os
import sysconfig
import traceback
import unicodedata
from typing import TypeVar

E = TypeVar("E", bound=BaseException)
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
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
    """An error as loopbound may store or log it: its type, and where the program raised it.

    Its message can quote a key, a reply or an argument, so that is shown only if loopbound wrote it.
    """
    if getattr(error, "_is_loopbounds", False):
        return in_full(error)
    places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    programs = [place for place in places if not place[0].co_filename.startswith(_LIBRARIES)]
    for code, line in (programs or places)[-1:]:
        return f"{type(error).__name__} in {code.co_name} ({os.path.basename(code.co_filename)}:{line})"
    return type(error).__name__


def in_own_words(error: E) -> E:
    """Mark an error whose message quotes nothing private, so that `described` may show it."""
    vars(error)["_is_loopbounds"] = True
    return error


def in_full(error: BaseException) -> str:
    """An error's type and message, even if its `__str__` raises."""
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return f"{type(error).__name__}: {error.args!a}"
