"""Open a run around a team's `run_stream`, and report its stop in the TaskResult."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat
from autogen_core import CancellationToken

from loopbound import BudgetExceeded, Status, current_run
from loopbound.adapter import Adapter, Invocation, once, patch, require
from loopbound_autogen import _agents, _limits, _tools, _turns
from loopbound_autogen._chat import CHATS, Chat
from loopbound_autogen._relay import Emit, relay

_pause_keys: WeakKeyDictionary[BaseGroupChat, dict[int, str]] = WeakKeyDictionary()
"""What `team.run()` with no task resumes: a key for each of the team's budgets that is paused."""


class TeamCall(NamedTuple):
    """What the functions given as `tenant=`, `caps=` and so on receive."""

    team: BaseGroupChat
    task: Any


def install() -> None:
    _turns.install()
    _tools.install()
    _agents.install()
    patch(MagenticOneGroupChat, "__init__", _limits.note_max_turns)
    patch(BaseGroupChat, "run_stream", _run_stream)


async def _run_stream(
    original: Callable[..., AsyncGenerator[Any, None]], team: BaseGroupChat, /, **options: Any
) -> AsyncGenerator[Any, None]:
    require(team, "_termination_condition")
    adapters = _limits.adapters_in(team._termination_condition)
    if adapters or current_run():
        once(install)
        _agents.cover()
        require(team, "_team_id", "_max_turns")
        stream = relay(_TeamRun(team, adapters, options, original).run)
    else:
        stream = original(team, **options)
    async with aclosing(stream):
        async for message in stream:
            yield message


class _TeamRun:
    """One call of `run_stream`. A team with no BudgetTermination joins the run that it is in."""

    def __init__(
        self,
        team: BaseGroupChat,
        adapters: list[Adapter],
        options: dict[str, Any],
        original: Callable[..., AsyncGenerator[Any, None]],
    ) -> None:
        self._team, self._adapters = team, adapters
        self._call = TeamCall(team, options.get("task"))
        self._token: CancellationToken = options.get("cancellation_token") or CancellationToken()
        self._stream = partial(original, team, **{**options, "cancellation_token": None})
        self._messages: list[Any] = []
        self._result = TaskResult.model_construct(messages=self._messages, stop_reason=None)

    async def run(self, emit: Emit) -> TaskResult:
        if self._call.task is not None:
            _pause_keys.pop(self._team, None)
        await self._within(self._adapters or [Adapter()], emit)
        if self._token.is_cancelled():
            raise asyncio.CancelledError
        return self._result

    async def _within(self, adapters: list[Adapter], emit: Emit) -> None:
        *inner, adapter = adapters
        keys = _pause_keys.setdefault(self._team, {})
        invocation = await Invocation(
            adapter, self._call, lambda: _limits.budget_from(self._team), resumes=keys.get(len(inner))
        ).aopen()
        run, error = invocation.run, None
        run.partial = self._result
        try:
            with invocation.active():
                await (self._within(inner, emit) if inner else self._play(invocation, emit))
        except BaseException as caught:
            error = caught
        keys.pop(len(inner), None)
        if self._adapters and run.request and not error:
            keys[len(inner)] = run.run_id
        try:
            await invocation.aclose(self._result, error=error, paused=keys.get(len(inner)))
        except BudgetExceeded as stop:
            if stop.outcome.status is Status.FAILED:
                raise
        else:
            if error:
                raise error
        outcome = run.outcome
        if outcome.stop and (invocation.enforces or outcome.stop.bound != "framework_limit"):
            self._result.stop_reason = f"{outcome.status} ({outcome.stop.bound}): {outcome.stop.detail}"

    async def _play(self, invocation: Invocation, emit: Emit) -> None:
        team_id, loop = self._team._team_id, asyncio.get_running_loop()
        chat = Chat(self._team, self._adapters, invocation)
        if CHATS.setdefault(team_id, chat) is not chat:
            raise ValueError("The team is already running, it cannot run again until it is stopped.")

        def cancel_run() -> None:
            """Unless the token only passes on an interruption, whose reason must stand."""
            stop = invocation.run.stop
            if CHATS.get(team_id) is chat and not (stop and stop.bound in ("seconds", "killed")):
                invocation.run.cancel()

        def cancel_agents() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(chat.token.cancel)

        chat.token.add_callback(cancel_run)
        self._token.add_callback(cancel_run)
        self._token.add_callback(cancel_agents)
        undo = invocation.on_interrupt(cancel_agents)
        # Cancelled directly, AutoGen's stream would wait for the team to finish by itself.
        reading = asyncio.create_task(self._read(emit))
        try:
            await asyncio.shield(reading)
        except asyncio.CancelledError:
            chat.token.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            raise
        finally:
            undo()
            del CHATS[team_id]
        if self._adapters and not chat.is_over and (limit := _limits.fired(self._result.stop_reason)):
            invocation.framework_limit(*limit)

    async def _read(self, emit: Emit) -> None:
        async for message in self._stream():
            if isinstance(message, TaskResult):
                self._result.stop_reason = message.stop_reason
                continue
            if not isinstance(message, ModelClientStreamingChunkEvent):
                self._messages.append(message)
            emit(message)
