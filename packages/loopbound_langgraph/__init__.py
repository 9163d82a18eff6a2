"""Hard bounds for LangGraph graphs and LangChain runnables."""

from importlib.util import find_spec

if not all(map(find_spec, ("langgraph", "langchain"))):
    raise ImportError("loopbound_langgraph needs LangGraph and LangChain. Install loopbound[langgraph].")

from loopbound.adapter import once
from loopbound_langgraph._entry import watch_runnables
from loopbound_langgraph._limits import budget_from
from loopbound_langgraph._lines import BudgetCallback, BudgetMiddleware, bounded_node

# `graph.stream(x, {"callbacks": [BudgetCallback(budget)]})` looks the method up before it builds the
# callback, so wrapping it any later would miss each process's first call.
once(watch_runnables)

__all__ = ["BudgetCallback", "BudgetMiddleware", "bounded_node", "budget_from"]
