"""The patches that a run can do without. Each says what is lost on a release that lacks its hook."""

from importlib import import_module
from typing import Any

from loopbound.adapter import inside, labelled, optional, patch, require_fields, waiting_for_a_person
from loopbound_autogen._chat import CHAT
from loopbound_autogen._limits import Limit


def _part(module: str, lost: str, install: str = "install", **options: Any) -> Any:
    """The module is imported late, since its imports from AutoGen may be what is missing."""
    return optional(lost, **options)(lambda: getattr(import_module(f"loopbound_autogen.{module}"), install)())


@optional("An agent inside a tool is not named in usage_by, and waiting for a person takes time")
def _agents() -> None:
    from autogen_agentchat.agents import BaseChatAgent, UserProxyAgent

    for method in ("run", "run_stream"):
        patch(BaseChatAgent, method, inside(lambda agent, *_: labelled(agent.name)))
    patch(UserProxyAgent, "on_messages_stream", inside(lambda *_: waiting_for_a_person()))


@optional("MagenticOne's max_turns looks like success")
def _rounds() -> None:
    from autogen_agentchat.teams._group_chat._magentic_one import _magentic_one_orchestrator

    orchestrator = _magentic_one_orchestrator.MagenticOneOrchestrator
    require_fields(orchestrator, "_max_turns", "_n_rounds")
    patch(orchestrator, "_orchestrate_step", _note_last_round)


async def _note_last_round(original: Any, manager: Any, /, *args: Any, **kw: Any) -> None:
    limit, chat = manager._max_turns, CHAT.get()
    if chat and limit is not None and manager._n_rounds > limit:
        chat.limit = Limit(limit)
    await original(manager, *args, **kw)


TURNS = _part("_turns", "A stop leaves the team unusable, max_turns looks like success, and usage is unsplit")
HOOKS = [
    TURNS,
    _part(
        "_turns", "After a stop, a team may skip the turn that was cut or repeat its input", "require_order"
    ),
    _part("_tools", "Tools are not counted or checked for loops", needed_by=("tool_calls", "tools")),
    _part(
        "_tools",
        "Handoffs count as tool calls, and a hung sync tool keeps the event loop open",
        "require_function",
    ),
    _part("_models", "A model client that sends no request is not counted", hard=False),
    _agents,
    _rounds,
]
