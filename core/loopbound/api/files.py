"""Budget files: TOML with the fields of `Budget`, and named budgets that inherit from the top level."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection
from decimal import Decimal
from os import PathLike, fspath
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from loopbound.api.units import parse_count, parse_dollars, parse_seconds, parse_share
from loopbound.values.budget_fields import BudgetFields
from loopbound.values.caps import Rate
from loopbound.values.passwords import LIKE_A_SECRET
from loopbound.values.price import Price
from loopbound.values.repeats import Repeats
from loopbound.values.tools import Breaker, ToolRule

B = TypeVar("B", bound=BudgetFields)
Table = dict[str, Any]
Key = tuple[str, ...]

MAX_BYTES = 1_000_000
MAX_DOTS = 100
"""On one line. The time that tomllib takes grows with the square of a dotted key's length."""

_COUNTS = (
    *("model_calls", "tokens", "input_tokens", "output_tokens", "tool_calls", "checkpoint_every"),
    *("context_tokens", "reply_tokens", "calls", "failures", "limit", "window"),
)
_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_COUNTS, parse_count),
    **dict.fromkeys(("seconds", "cooldown"), parse_seconds),
    **dict.fromkeys(
        ("usd", "tenant_usd", "reserve_usd", "input", "output", "cache_read", "cache_write"), parse_dollars
    ),
}
_TABLES: dict[str, type[BaseModel]] = {"repeats": Repeats, "breaker": Breaker}
_TABLES_BY_NAME: dict[str, type[BaseModel]] = {"tools": ToolRule, "prices": Price, "rates": Rate}
_FUNCTIONS = frozenset({"approver", "verifier", "on_event", "token_counter", "state", "is_error"})
_UNSET = object()
_WORDS = ("none", "default")
_NONE_OF: dict[str, object] = {"holds": "none", "alert_at": (), "rates": ()}
"""What "none" means for the fields that cannot be None."""


class _Fault(Exception):
    """What is wrong, in words that follow the file's name."""


def load_budget(cls: type[B], path: str | PathLike[str], name: str | None) -> B:
    try:
        return _choose(cls, _parse(fspath(path)), name)
    except _Fault as fault:
        message = f"{fspath(path)}: {fault}."
    raise ValueError(message)  # out here, it has no context that could hold a password


def quoted(text: str) -> str:
    """A TOML string, in printable characters only."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text) + '"'


def dotted(*key: str) -> str:
    return ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else quoted(part) for part in key)


def _parse(path: str) -> Table:
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _Fault(f"a budget file can have at most {MAX_BYTES:,} bytes")
    try:
        text = data.decode("utf-8-sig")
        for number, line in enumerate(text.split("\n"), 1):
            if line.count(".") > MAX_DOTS and not line.lstrip().startswith("#"):
                raise _Fault(f"line {number} has more than {MAX_DOTS} dots")
        return tomllib.loads(text + "\n", parse_float=Decimal)  # so that the last line has a number too
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise _Fault(f"line {number} is not UTF-8. Save the file as UTF-8") from None
    except RecursionError:
        raise _Fault("it is nested too deeply") from None
    except (ValueError, ArithmeticError) as error:
        raise _Fault(f"not valid TOML: {error}{_hint(str(error), text)}") from None


def _hint(error: str, text: str) -> str:
    place = re.search(r"line (\d+)", error)
    line = (text + "\n").split("\n")[int(place[1]) - 1] if place else ""
    if "\N{NO-BREAK SPACE}" in line:
        return ". That line has a no-break space, as text from a web page does"
    if line.startswith("```"):
        return ". Take out the lines of backticks"
    if error.startswith(("Invalid value", "Expected newline")):
        return '. Text needs straight quotes, as in "45s", "$0.50" or "none"; a number is written 120_000'
    return ""


def _choose(cls: type[B], file: Table, name: str | None) -> B:
    if not file:  # a write that failed must not pass for the defaults
        raise _Fault("it sets nothing")
    tables = _table(("budgets",), file.pop("budgets", {}))
    top = _fields(cls, (), file)
    named = {key: _fields(cls, ("budgets", key), table) for key, table in tables.items()}
    choices = ", ".join(map(quoted, list(named)[:20])) + ", ..." * (len(named) > 20)
    if name is None and named and not top:
        raise _Fault(f"it has only named budgets, so give name= one of {choices}")
    if name is not None and name not in named:
        raise _Fault(f"there is no [{dotted('budgets', str(name))}]. It has {choices or 'no named budgets'}")
    own = {} if name is None else {"name": name} | named[name]
    if isinstance(top.get("on_limit"), str) and isinstance(own.get("on_limit"), dict):
        top["on_limit"] = {"*": top["on_limit"]}
    fields = _merge(top, own)
    rates = fields.get("rates") or {}
    try:
        return cls.model_validate(fields | ({"rates": [*rates.values()]} if rates else {}))
    except ValidationError as error:
        raise _explain(error, fields, own, name or "") from None


def _table(key: Key, value: object) -> Table:
    if not isinstance(value, dict):
        raise _bad(key, value, f"expected a table, such as [{dotted(*key)}{'.NAME' * (len(key) == 1)}]")
    return value


def _fields(model: type[BaseModel], at: Key, table: object) -> Table:
    fields = _table(at, table)
    for field in fields:
        if field not in (known := model.model_fields.keys() - {"key"}):  # a rate's key is its table's name
            raise _unknown((*at, field), {*known, *(() if at else ["budgets"])} - _FUNCTIONS)
    return {field: _value((*at, field), value) for field, value in fields.items()}


def _value(key: Key, value: object) -> object:
    field = key[-1]
    if field in _FUNCTIONS:
        raise _Fault(f"{dotted(*key)} is a function, so it can only be set in Python")
    if isinstance(value, str) and field != "name" and (word := value.strip().lower()) in _WORDS:
        return _NONE_OF.get(field) if word == "none" else _UNSET
    if field == "alert_at":
        return [_share(key, each) for each in (value if isinstance(value, list) else [value])]
    if field in _TABLES:
        if not isinstance(value, dict):
            raise _bad(key, value, 'expected a table, or "none" to switch it off')
        return _fields(_TABLES[field], key, value)
    if field in _TABLES_BY_NAME:
        model = _TABLES_BY_NAME[field]
        return {name: _entry(model, (*key, name), each) for name, each in _table(key, value).items()}
    if field == "on_limit" and isinstance(value, dict):
        for bound, action in value.items():
            if not isinstance(action, str):
                raise _bad((*key, bound), action, 'expected an action, such as "stop"')
    if field == "cheaper_models" and isinstance(value, dict):
        for model, cheaper in value.items():
            if isinstance(cheaper, dict):
                raise _bad((*key, model), cheaper, 'a name with a dot needs quotes, as in "gpt-4.1"')
    if field not in _PARSERS or (type(value) is int and value >= 0):
        return value
    # 120.000 is how some write 120,000, so a count is never taken from a number with decimal places.
    is_plain = isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 30
    try:
        return _PARSERS[field](f"{value:f}" if is_plain else value if isinstance(value, str) else "")
    except ValueError as error:
        raise _bad(key, value, f'{error}, or "none"') from None


def _entry(model: type[BaseModel], key: Key, value: object) -> object:
    """One tool's rule, one model's price, or one rate."""
    if model is Price and isinstance(value, str):
        return value
    if model is Rate and isinstance(value, str) and value.strip().lower() == "none":
        return _UNSET
    fields = _fields(model, key, value)
    return fields | {"key": key[-1]} if model is Rate else fields


def _share(key: Key, value: object) -> float:
    try:
        share = parse_share(value) if isinstance(value, str) else value
    except ValueError:
        share = None
    if isinstance(share, bool) or not isinstance(share, int | Decimal) or not 0 < float(Decimal(share)) <= 1:
        raise _bad(key, value, 'expected shares of a limit, such as [0.5, 0.9] or ["50%", "90%"]')
    return float(share)


def _merge(base: Table, own: Table) -> Table:
    merged = {}
    for field, value in (base | own).items():
        if isinstance(value, dict):
            inherited = base.get(field) if field in own else None
            value = _merge(inherited if isinstance(inherited, dict) else {}, value)
        if value is not _UNSET:
            merged[field] = value
    return merged


def _explain(error: ValidationError, fields: Table, own: Table, name: str) -> _Fault:
    """Of the branches of a union, the one that got furthest into the file's value has the real cause."""
    found = []
    for detail in error.errors(include_url=False):
        key, value = _follow(fields, detail["loc"])
        reason = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "missing":
            reason = f"{detail['loc'][-1]} is missing"
        found.append((key, value, reason[0].lower() + reason[1:]))
    key, value, reason = max(found, key=lambda each: len(each[0]))
    if not key:
        return _Fault(reason)
    return _bad(("budgets", name, *key) if _follow(own, key)[0] == key else key, value, reason)


def _follow(value: Any, location: tuple[int | str, ...]) -> tuple[Key, object]:
    key: Key = ()
    for part in map(str, location):
        if key == ("rates",) and isinstance(value, dict) and part.isdigit():  # the budget has them as a list
            part = [*value][int(part)]
        if isinstance(value, dict) and part in value:
            key, value = (*key, part), value[part]
    return key, value


def _unknown(key: Key, known: Collection[str]) -> _Fault:
    close = difflib.get_close_matches(key[-1][:100].lower(), known, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return _Fault(f"unknown key {dotted(*key)[:200]}. {hint}The keys here are {', '.join(sorted(known))}")


def _bad(key: Key, value: object, reason: str) -> _Fault:
    if isinstance(value, dict | list) or "store" in key or LIKE_A_SECRET.search(_shown(value)):
        return _Fault(f"{dotted(*key)}: {reason}")
    return _Fault(f"{dotted(*key)} = {_shown(value)[:100]}: {reason}")


def _shown(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 300:
        return "(a very large number)"
    return quoted(value) if isinstance(value, str) else '"none"' if value is None else str(value).lower()
