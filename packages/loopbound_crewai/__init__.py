"""Hard bounds for CrewAI: `BudgetCallback(budget).attach(crew).kickoff()`."""

from importlib.util import find_spec as _find_spec

if _find_spec("crewai") is None:
    raise ImportError('loopbound_crewai needs CrewAI. Install it with: pip install "loopbound[crewai]"')

from loopbound_crewai._callback import BudgetCallback
from loopbound_crewai._native import budget_from

__all__ = ["BudgetCallback", "budget_from"]
