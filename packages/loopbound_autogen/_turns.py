"""Run a team's participants and manager in its run, and end the team cleanly when one is refused.

Left to AutoGen, an error in a turn loses the TaskResult and breaks the team. Here the turn is cut: its
speaker tells the manager so, nothing is added to any history, and that speaker is the next to go.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from autogen_agentchat.agents import AssistantAgent, MessageFilterAgent, SocietyOfMindAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import StopMessage
from autogen_agentchat.teams import BaseGroupChat
from autogen_agentchat.teams._group_chat._base_group_chat_manager import BaseGroupChatManager
from autogen_agentchat.teams._group_chat._chat_agent_container import ChatAgentContainer
from autogen_agentchat.teams._group_chat._events import (
    GroupChatAgentResponse,
    GroupChatError,
    GroupChatRequestPublish,
)
from autogen_core import DefaultTopicId, MessageContext, RoutedAgent

from loopbound.adapter import Halt, patch, require, require_fields, setting
from loopbound_autogen._chat import CHAT, CHATS, Chat
from loopbound_autogen._limits import has_default_turns

Handler = Callable[[RoutedAgent, Any, MessageContext], Awaitable[Any]]

_CUT = {"loopbound": "turn cut"}


def install() -> None:
    require_fields(BaseGroupChat, "_team_id", "_max_turns")
    require_fields(ChatAgentContainer, "_agent", "_message_buffer", "_parent_topic_type")
    require_fields(
        BaseGroupChatManager,
        "_name",
        "_active_speakers",
        "_termination_condition",
        "_current_turn",
        "_max_turns",
    )
    require_fields(GroupChatAgentResponse, "response", "name")
    require(BaseGroupChatManager, "_signal_termination")
    patch(BaseGroupChatManager, "_signal_termination_with_error", _unless_refused)
    patch(RoutedAgent, "on_message_impl", _on_message)


def require_order() -> None:
    """What it takes to give a cut turn back to its speaker. Without a field, that step is left out."""
    from autogen_agentchat.teams._group_chat._graph._digraph_group_chat import GraphFlowManager
    from autogen_agentchat.teams._group_chat._round_robin_group_chat import RoundRobinGroupChatManager
    from autogen_agentchat.teams._group_chat._selector_group_chat import SelectorGroupChatManager

    require_fields(RoundRobinGroupChatManager, "_next_speaker_index", "_participant_names")
    require_fields(SelectorGroupChatManager, "_previous_speaker")
    require_fields(GraphFlowManager, "_ready")
    require_fields(MessageFilterAgent, "_wrapped_agent")


async def _unless_refused(original: Callable[..., Awaitable[None]], manager: Any, /, *args: Any) -> None:
    """A manager calls this while handling an error, which it then raises again for `_on_message`."""
    chat, error = CHATS.get(manager.id.key), sys.exception()
    if not (chat and error and chat.is_stop(error)):
        await original(manager, *args)


async def _on_message(original: Handler, agent: RoutedAgent, /, message: Any, ctx: MessageContext) -> Any:
    if isinstance(agent, ChatAgentContainer) and _is_cut(message):
        return None
    chat = CHATS.get(agent.id.key)
    if not (chat and isinstance(agent, ChatAgentContainer | BaseGroupChatManager)):
        return await original(agent, message, ctx)
    if isinstance(message, GroupChatError) and ctx.sender in chat.cut:
        return None
    with setting(CHAT, chat):
        if isinstance(agent, BaseGroupChatManager):
            return await _manage(chat, agent, message, lambda: original(agent, message, ctx))
        if isinstance(message, GroupChatRequestPublish):
            ctx = replace(ctx, cancellation_token=chat.token)
            return await _take_turn(chat, agent, lambda: original(agent, message, ctx))
        with chat.invocation.active():
            return await original(agent, message, ctx)


def _is_cut(message: object) -> bool:
    return isinstance(message, GroupChatAgentResponse) and message.response.chat_message.metadata == _CUT


async def _completes(chat: Chat, agent: RoutedAgent, label: str, work: Callable[[], Awaitable[Any]]) -> bool:
    try:
        await chat.invocation.until_deadline(work(), label)
    except (Exception, Halt, asyncio.CancelledError) as error:
        is_interrupt = isinstance(error, asyncio.CancelledError) and chat.invocation.run.stop
        if not (is_interrupt or chat.is_stop(error)):
            raise
        chat.cut.add(agent.id)
        return False
    return True


async def _take_turn(chat: Chat, container: ChatAgentContainer, turn: Callable[[], Awaitable[Any]]) -> None:
    speaker = container._agent
    if not chat.is_over:
        if await _completes(chat, container, speaker.name, turn):
            return
        if isinstance(getattr(speaker, "_wrapped_agent", speaker), AssistantAgent | SocietyOfMindAgent):
            container._message_buffer.clear()  # already in this agent's history; others need it again
    notice = Response(chat_message=StopMessage(content="", source=speaker.name, metadata=_CUT))
    await container.publish_message(
        GroupChatAgentResponse(response=notice, name=speaker.name),
        DefaultTopicId(type=container._parent_topic_type),
    )


async def _manage(
    chat: Chat, manager: BaseGroupChatManager, message: Any, handle: Callable[[], Awaitable[Any]]
) -> None:
    if not chat.manager:
        chat.manager = manager
        if chat.adapters and has_default_turns(chat.team):
            manager._max_turns = None if chat.invocation.enforces else chat.team._max_turns
    if _is_cut(message):
        _put_back(manager, message.name)
        if manager._active_speakers:
            return
    elif await _completes(chat, manager, manager._name, handle):
        return
    if manager._termination_condition:
        await manager._termination_condition.reset()
    manager._current_turn = 0
    await manager._signal_termination(chat.stop_message())


def _put_back(manager: Any, speaker: str) -> None:
    if speaker in manager._active_speakers:
        manager._active_speakers.remove(speaker)
    if hasattr(manager, "_next_speaker_index") and hasattr(
        manager, "_participant_names"
    ):  # RoundRobinGroupChat
        manager._next_speaker_index = manager._participant_names.index(speaker)
    elif hasattr(manager, "_previous_speaker"):  # SelectorGroupChat
        manager._previous_speaker = None
    elif hasattr(manager, "_ready"):  # GraphFlow
        manager._ready.append(speaker)
