"""The termination condition that users add."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self, Unpack

from autogen_agentchat.base import TerminatedException, TerminationCondition
from autogen_agentchat.messages import BaseAgentEvent, BaseChatMessage, StopMessage
from autogen_core import Component, MessageHandlerContext

from loopbound import Budget
from loopbound.adapter import Adapter, AdapterOptions, once
from loopbound_autogen._chat import CHAT, Chat
from loopbound_autogen._config import BudgetTerminationConfig, dump, load
from loopbound_autogen._teams import install


class BudgetTermination(Adapter, TerminationCondition, Component[BudgetTerminationConfig]):
    """Ends a team's run at a loopbound budget, inside a turn as well as between turns.

    Each `run` or `run_stream` of a team is a new run, so teams can share one of these.

    Args:
        budget: The limits for each run. With None, it joins the run that is open, or else makes the team's
            own limits real.
        **options: `tenant`, `caps`, `run_id`, `task` and `decision`, as for `Budget.run`. They are values, or
            functions of an object that has the `team` and its `task`.
    """

    component_config_schema = BudgetTerminationConfig
    component_provider_override = "loopbound_autogen.BudgetTermination"

    def __init__(self, budget: Budget | None = None, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(budget, **options)
        once(install)

    @property
    def terminated(self) -> bool:
        return _is_asked_by_a_team() and self in self._chat().fired

    async def __call__(self, messages: Sequence[BaseAgentEvent | BaseChatMessage]) -> StopMessage | None:
        chat = self._chat()
        if self in chat.fired:
            raise TerminatedException("Termination condition has already been reached")
        if not chat.is_over:
            return None
        chat.fired.add(self)
        return chat.stop_message()

    async def reset(self) -> None:
        if chat := CHAT.get():
            chat.note_ending(self)
            chat.fired.discard(self)

    def _chat(self) -> Chat:
        if (chat := CHAT.get()) and self in chat.adapters:
            return chat
        once(install)
        raise RuntimeError(
            "This BudgetTermination has no run, so it would bound nothing. Give it to one of AutoGen's group "
            "chats as termination_condition=, alone or joined by | or &. For any other team, or one agent, "
            "use `await budget.arun(...)`. After loopbound.unpatch(), run the team again."
        )

    def _to_config(self) -> BudgetTerminationConfig:
        return dump(self.budget, self._options)

    @classmethod
    def _from_config(cls, config: BudgetTerminationConfig) -> Self:
        return cls(**load(config))


def _is_asked_by_a_team() -> bool:
    with suppress(RuntimeError):
        return MessageHandlerContext.agent_id() is not None
    return False
