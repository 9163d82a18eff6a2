"""Budget files."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import TypeVar

from loopbound.values.terms import Terms

B = TypeVar("B", bound=Terms)


def load_budget(cls: type[B], path: str | PathLike[str], name: str | None) -> B:
    fields = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    named = fields.pop("budgets", {})
    return cls.model_validate(fields if name is None else {**fields, "name": name, **named[name]})
