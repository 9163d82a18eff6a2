"""Short hashes of arguments, results and replies, equal only for values known to be equal.

They are keyed, since a short value such as a PIN could otherwise be found by trying each one.
"""

import dataclasses
import json
import os
import re
import secrets
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import blake2b
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID
from zlib import crc32

from pydantic import BaseModel

_DEEPEST = 100
_LONG = 200
_MOST_WORDS = 64
_JSON = re.compile(r"\s*[\[{]")
_WORD = re.compile(r"\w+")
_SHOWN_WHOLE = (Decimal, Fraction, complex, date, time, timedelta, UUID, PurePath, range)


PROCESS_KEY = secrets.token_bytes(16)
"""For hashes that no other process has to match. It is never stored."""


def key_from(seed: str) -> bytes:
    """A run's key. Its store keeps `seed` until it finishes, so that any process can resume it.

    A run from before format 3 has no seed, and the hashes that it saved have no key.
    """
    secret = seed + os.environ.get("LOOPBOUND_SECRET", "")
    return blake2b(os.fsencode(secret)).digest() if seed else b""


def fingerprint(
    name: str, arguments: object, volatile: Collection[str] = (), key: bytes = PROCESS_KEY
) -> str:
    """Hash a value under a name. Key order, JSON spacing and the `volatile` fields do not count.

    A value that cannot be read in full (cyclic, over 100 levels deep, a generator, an object of an
    unknown class) gets a random hash, so that it is never taken for a repeat.
    """
    try:
        value = parsed(arguments)
        form = '"' + str.__str__(value) if isinstance(value, str) else _Writer(volatile).write(value, 0)
        return _hash(f"{name!r}{form}", 8, key)
    except Exception:  # A user's subclass can raise anything.
        return secrets.token_hex(8)


def words(arguments: object, volatile: Collection[str] = ()) -> frozenset[int]:
    """Hash the words in a value, keys aside. Empty when there are too many, or it cannot be read."""
    found = set(_words_in(arguments, volatile))
    return frozenset(crc32(word.encode()) for word in found) if len(found) <= _MOST_WORDS else frozenset()


def without_echo(
    result: object, arguments: object, volatile: Collection[str] = (), key: bytes = PROCESS_KEY
) -> str:
    """Hash the words of a result, less those that it copies from the call's arguments."""
    echoed = set(_words_in(arguments, volatile))
    if not (said := _words_in(result, volatile)):
        return fingerprint("", result, volatile, key)
    return _hash(" ".join([word for word in said if word not in echoed]), 8, key)


def _words_in(value: object, volatile: Collection[str]) -> list[str]:
    leaves: list[str] = []
    try:
        _Writer(volatile, leaves).write(parsed(value), 0)
    except Exception:
        return []
    return _WORD.findall(" ".join(leaves).casefold())


def _hash(text: str, size: int = 16, key: bytes = b"") -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size, key=key).hexdigest()


def parsed(value: object) -> object:
    """The value, or the JSON object or array that it spells."""
    if isinstance(value, str) and _JSON.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


class _Writer:
    """Writes a value in one canonical form. Long parts are hashed, once each, so cost stays linear."""

    def __init__(self, volatile: Collection[str], leaves: list[str] | None = None) -> None:
        self._volatile = volatile
        self._leaves = leaves
        # The value is kept so that its id is not used again.
        self._written: dict[int, tuple[object, str]] = {}

    def write(self, value: Any, depth: int) -> str:
        if known := self._written.get(id(value)):
            return known[1]
        if depth > _DEEPEST:
            raise ValueError("too deep")
        # Results often carry their JSON, with its volatile fields, as the text of a content block.
        text = self._form(parsed(value) if self._volatile else value, depth + 1)
        if len(text) > _LONG:
            text = f"#{_hash(text)}"
        self._written[id(value)] = value, text
        return text

    def _form(self, value: Any, depth: int) -> str:
        if isinstance(value, str):
            return self._leaf("s", str.__str__(value))
        if isinstance(value, (dict, MappingProxyType)):
            pairs = [
                f"{self._key(key, depth)}:{self.write(item, depth)}"
                for key, item in value.items()
                if key not in self._volatile
            ]
            return f"{{{','.join(sorted(pairs))}}}"
        if value is None or isinstance(value, bool):
            return self._leaf("c", str(value))
        if isinstance(value, int):
            return self._leaf("n", hex(value), value)
        if isinstance(value, float):
            return self._leaf("n", hex(int(value)) if value.is_integer() else float.__repr__(value), value)
        if isinstance(value, (list, tuple, deque)):
            return f"[{','.join([self.write(item, depth) for item in value])}]"
        if isinstance(value, (set, frozenset)):
            return f"<{','.join(sorted(self.write(item, depth) for item in value))}>"
        if isinstance(value, (bytes, bytearray)):
            return f"b{blake2b(value).hexdigest()}"
        if isinstance(value, _SHOWN_WHOLE):
            return self._leaf("r", repr(value))
        return f"{type(value).__qualname__}({self.write(_contents(value), depth)})"

    def _key(self, key: object, depth: int) -> str:
        return repr(key) if type(key) is str and len(key) < _LONG else self.write(key, depth)

    def _leaf(self, kind: str, text: str, number: float | None = None) -> str:
        if self._leaves is not None:
            self._leaves.append(text if number is None else str(number))
        return f"{kind}{len(text)}:{text}"


def _contents(value: Any) -> object:
    """Open an object whose fields are all there is to it. A repr will not do: it can leave things out."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.model_extra or {}), **(value.__pydantic_private__ or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    raise TypeError("cannot be read")
