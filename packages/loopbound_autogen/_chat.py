"""The state of one team while it runs under a budget."""

from contextvars import ContextVar

from autogen_agentchat.messages import StopMessage
from autogen_agentchat.teams import BaseGroupChat
from autogen_core import AgentId, CancellationToken

from loopbound.adapter import Adapter, Invocation


class Chat:
    def __init__(self, team: BaseGroupChat, adapters: list[Adapter], invocation: Invocation) -> None:
        self.team, self.adapters, self.invocation = team, adapters, invocation
        self.token = CancellationToken()
        """What the agents get. The team's own messages never see it: a cancelled one hangs the team."""
        self.fired: set[Adapter] = set()
        self.cut: set[AgentId] = set()
        """The participants and managers whose work was refused or interrupted."""

    @property
    def is_over(self) -> bool:
        # A team inside a tool is refused before any stop, to keep the last call for a wrap-up.
        return bool(self.cut or self.invocation.run.stop)

    def stop_message(self) -> StopMessage:
        stop = self.invocation.run.stop
        detail = stop.detail if stop else "Stopped because the budget is used up."
        return StopMessage(content=detail, source="BudgetTermination")


CHATS: dict[str, Chat] = {}
"""By team id. A runtime that was started beforehand carries no context to its handlers."""

CHAT: ContextVar[Chat | None] = ContextVar("loopbound_autogen.chat", default=None)
