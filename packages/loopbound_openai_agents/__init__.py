"""Hard bounds for the OpenAI Agents SDK: `Runner.run(agent, "...", hooks=BudgetHooks(budget))`."""

from importlib.util import find_spec

if not find_spec("agents"):
    raise ImportError(
        "loopbound_openai_agents needs the OpenAI Agents SDK: pip install 'loopbound[openai-agents]'."
    )

from loopbound_openai_agents._hooks import BudgetHooks
from loopbound_openai_agents._max_turns import budget_from

__all__ = ["BudgetHooks", "budget_from"]
