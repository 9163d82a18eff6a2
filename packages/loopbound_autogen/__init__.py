"""Hard bounds for AutoGen AgentChat teams. See docs/frameworks/autogen.md."""

from importlib.util import find_spec

if not find_spec("autogen_agentchat"):
    raise ImportError("loopbound_autogen needs AutoGen. Install it with: pip install 'loopbound[autogen]'")

from loopbound_autogen._limits import budget_from
from loopbound_autogen._termination import BudgetTermination

__all__ = ["BudgetTermination", "budget_from"]
