"""The patches that a run can do without. Each says what is lost on a release that lacks its hook."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopbound.adapter import optional, patch
from loopbound_autogen._chat import CHAT
from loopbound_autogen._limits import Limit

# Each function imports its own module, whose imports from AutoGen may be what is missing.


@optional("A stop leaves the team unusable, max_turns looks like success, and usage is not split by agent")
def turns() -> None:
    from loopbound_autogen import _turns

    _turns.install()


@optional("Tools are not counted or checked for loops", needed_by=("tool_calls", "tools"))
def tools() -> None:
    from loopbound_autogen import _tools

    _tools.install()


@optional("A model client that sends no request is not counted", hard=False)
def models() -> None:
    from loopbound_autogen import _models

    _models.install()


@optional("An agent inside a tool is not named in usage_by, and waiting for a person counts as time")
def agents() -> None:
    from loopbound_autogen import _agents

    _agents.install()


@optional("MagenticOne's max_turns looks like success")
def rounds() -> None:
    from autogen_agentchat.teams._group_chat._magentic_one import _magentic_one_orchestrator

    patch(_magentic_one_orchestrator.MagenticOneOrchestrator, "_orchestrate_step", _note_last_round)


async def _note_last_round(
    original: Callable[..., Awaitable[None]], manager: Any, /, *args: Any, **kw: Any
) -> None:
    limit, chat = getattr(manager, "_max_turns", None), CHAT.get()
    if chat and limit is not None and manager._n_rounds > limit:
        chat.limit = Limit(limit)
    await original(manager, *args, **kw)


HOOKS = (turns, tools, models, agents, rounds)
