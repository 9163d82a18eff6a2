"""Hard bounds for LangGraph graphs and LangChain runnables."""

from loopbound.adapter import once

try:
    from loopbound_langgraph._ending import stop_message
    from loopbound_langgraph._entry import watch_runnables
    from loopbound_langgraph._limits import budget_from
    from loopbound_langgraph._lines import BudgetCallback, BudgetMiddleware, bounded_node
except ImportError as error:
    raise ImportError(
        f"loopbound_langgraph needs LangGraph and LangChain 1.x ({error}). Install loopbound[langgraph]."
    ) from error

# `graph.stream(x, {"callbacks": [BudgetCallback(budget)]})` looks the method up before it builds the
# callback, so wrapping it any later would miss each process's first call.
once(watch_runnables)

__all__ = ["BudgetCallback", "BudgetMiddleware", "bounded_node", "budget_from", "stop_message"]
