"""Any Python string, in a form that a database accepts."""

from loopbound.values.outcome import Stop


def readable(text: str) -> str:
    """For people: NUL and lone surrogates become backslash escapes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def optional(text: str | None) -> str | None:
    return text and readable(text)


def readable_stop(stop: Stop | None) -> Stop | None:
    return stop and stop.model_copy(update={"detail": readable(stop.detail), "advice": readable(stop.advice)})
