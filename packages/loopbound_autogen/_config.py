"""A BudgetTermination as component configuration."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from loopbound import Budget, Cap, Decision

_SECRET_PARAMETER = re.compile(r"(password|secret|_key)=")


class BudgetTerminationConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    # Plain data: AutoGen leaves out a model's fields that are None, and here None lifts a bound.
    budget: dict[str, Any] | None = None
    tenant: str | None = None
    caps: list[dict[str, Any]] = []
    run_id: str | None = None
    task: str | None = None
    decision: dict[str, Any] | bool | None = None


def dump(budget: Budget | None, options: Mapping[str, Any]) -> BudgetTerminationConfig:
    settings = {"budget": budget, **options}
    if functions := [path for name, value in settings.items() for path in _functions(name, value)]:
        raise TypeError(
            f"This BudgetTermination cannot be dumped, because it holds functions: {', '.join(functions)}. "
            "Dump one without them, and run the loaded team inside a budget that has them."
        )
    if budget and budget.store and _has_password(budget.store):
        raise ValueError(
            "This BudgetTermination cannot be dumped, because its store's URL holds a password. "
            "Leave store= unset and put the URL in $LOOPBOUND_STORE, or the password in $PGPASSWORD."
        )
    return BudgetTerminationConfig(**to_jsonable_python(settings))


def load(config: BudgetTerminationConfig) -> dict[str, Any]:
    decision = config.decision
    return {
        **dict(config),
        "budget": None if config.budget is None else Budget.model_validate(config.budget),
        "caps": [Cap(**cap) for cap in config.caps],
        "decision": Decision.model_validate(decision) if isinstance(decision, dict) else decision,
    }


def _functions(path: str, value: object) -> Iterator[str]:
    if isinstance(value, BaseModel | dict):
        for name, each in dict(value).items():
            yield from _functions(f"{path}.{name}", each)
    elif callable(value):
        yield path


def _has_password(url: str) -> bool:
    scheme, _, rest = url.partition(":")
    return scheme != "sqlite" and (
        ":" in rest.rpartition("@")[0] or bool(_SECRET_PARAMETER.search(unquote(rest)))
    )
