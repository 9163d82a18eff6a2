"""Hard bounds for Pydantic AI: `Agent(model, capabilities=[BudgetCapability(budget)])`."""

try:
    from loopbound_pydantic_ai._capability import BudgetCapability
    from loopbound_pydantic_ai._limits import budget_from
except ImportError as error:
    raise ImportError(
        f"loopbound_pydantic_ai needs a current Pydantic AI ({error}): pip install 'loopbound[pydantic-ai]'."
    ) from error

__all__ = ["BudgetCapability", "budget_from"]
