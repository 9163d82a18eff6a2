"""Hard bounds for CrewAI: `BudgetCallback(budget).attach(crew).kickoff()`."""

try:
    from loopbound_crewai._callback import BudgetCallback
    from loopbound_crewai._native import budget_from
except ImportError as error:
    raise ImportError(f"loopbound_crewai needs CrewAI 1.x ({error}). Install loopbound[crewai].") from error

__all__ = ["BudgetCallback", "budget_from"]
