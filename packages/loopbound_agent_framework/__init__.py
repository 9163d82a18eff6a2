"""Hard bounds for Microsoft Agent Framework: `Agent(client, middleware=[BudgetMiddleware(budget)])`."""

try:
    from loopbound_agent_framework._limits import budget_from
    from loopbound_agent_framework._middleware import BudgetMiddleware
except ImportError as error:
    raise ImportError(
        f"loopbound_agent_framework needs a current Microsoft Agent Framework ({error}): "
        "pip install 'loopbound[agent-framework]'."
    ) from error

__all__ = ["BudgetMiddleware", "budget_from"]
