"""Hard bounds on an agent's model calls, tokens, time and spend."""

from importlib import import_module
from typing import TYPE_CHECKING

from loopbound.api.budget import Budget, wait_for_answer
from loopbound.api.install import set_strict
from loopbound.api.run import Run, current_run
from loopbound.api.telemetry import enable_telemetry
from loopbound.api.trim import trim_messages
from loopbound.api.wrappers import bounded_model, bounded_tool
from loopbound.patching.registry import unpatch
from loopbound.stores.ledger import RunFinished, StoreError
from loopbound.values.caps import Cap, Rate
from loopbound.values.decision import Decision
from loopbound.values.events import Event
from loopbound.values.outcome import ApprovalRequest, BudgetExceeded, Outcome, ReplyCut, Status, Stop, Usage
from loopbound.values.price import Price
from loopbound.values.repeats import Repeats
from loopbound.values.tools import Breaker, ToolRule

# An operator's tools are loaded when they are asked for, since a run needs none of them.
_LATER = {"Store": "reports.store", "open_store": "reports.store", "suggest": "reports.suggest"}

if TYPE_CHECKING:
    from loopbound.reports.store import Store, open_store
    from loopbound.reports.suggest import suggest
else:

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module 'loopbound' has no attribute {name!r}")
        return getattr(import_module(f"loopbound.{_LATER[name]}"), name)


__all__ = [
    "ApprovalRequest",
    "Breaker",
    "Budget",
    "BudgetExceeded",
    "Cap",
    "Decision",
    "Event",
    "Outcome",
    "Price",
    "Rate",
    "Repeats",
    "ReplyCut",
    "Run",
    "RunFinished",
    "Status",
    "Stop",
    "Store",
    "StoreError",
    "ToolRule",
    "Usage",
    "bounded_model",
    "bounded_tool",
    "current_run",
    "enable_telemetry",
    "open_store",
    "set_strict",
    "suggest",
    "trim_messages",
    "unpatch",
    "wait_for_answer",
]
