"""The state of one team while it runs under a budget."""

from contextvars import ContextVar
from json import JSONDecodeError
from typing import Any

from autogen_agentchat.messages import StopMessage
from autogen_agentchat.teams import BaseGroupChat
from autogen_core import AgentId, CancellationToken
from pydantic import ValidationError

from loopbound.adapter import Adapter, Invocation, is_refusal
from loopbound_autogen import _limits


class Chat:
    def __init__(self, team: BaseGroupChat, adapters: list[Adapter], invocation: Invocation) -> None:
        self.team, self.adapters, self.invocation = team, adapters, invocation
        self.token = CancellationToken()
        """Given only to the agents' turns. On the team's own messages, cancelling it would hang the team."""
        self.fired: set[Adapter] = set()
        self.cut: set[AgentId] = set()
        """The participants and managers whose work was refused or interrupted."""
        self.manager: Any = None
        self.limit: _limits.Limit | None = None

    def note_ending(self, being_reset: object) -> None:
        """Note whether a limit of AutoGen's is ending the team. Each ending resets the team's condition."""
        if not any(being_reset is each for each in _limits.parts(self.team)):
            return
        if conditions := _limits.fired(self.team):
            self.limit = _limits.as_limit(conditions)
        elif self.manager and self.manager._current_turn >= (self.manager._max_turns or float("inf")):
            self.limit = _limits.Limit(self.manager._max_turns)

    @property
    def is_over(self) -> bool:
        # A team inside a tool is refused before any stop, to keep the last call for a wrap-up.
        return bool(self.cut or self.invocation.run.stop)

    def is_stop(self, error: BaseException) -> bool:
        """A refusal, or an agent's failure to parse a wrap-up or a reply that the budget cut short."""
        is_unparsed = isinstance(error, ValidationError | JSONDecodeError)
        return is_refusal(error) or (is_unparsed and bool(self.invocation.run.stop))

    def stop_message(self) -> StopMessage:
        stop = self.invocation.run.stop
        detail = stop.detail if stop else "Stopped because the budget is used up."
        return StopMessage(content=detail, source="BudgetTermination")


CHATS: dict[str, Chat] = {}
"""By team id. A runtime that was started beforehand carries no context to its handlers."""

CHAT: ContextVar[Chat | None] = ContextVar("loopbound_autogen.chat", default=None)
