"""Open a run around a team's `run_stream`, and report its stop in the TaskResult."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from autogen_agentchat.base import AndTerminationCondition, OrTerminationCondition, TaskResult
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat
from autogen_core import CancellationToken

from loopbound import BudgetExceeded, Status, current_run
from loopbound.adapter import Adapter, Invocation, patch, raise_if_stopped, setting
from loopbound_autogen import _limits, _optional
from loopbound_autogen._chat import CHAT, CHATS, Chat
from loopbound_autogen._relay import Emit, relay

Stream = AsyncGenerator[Any, None]

_pause_keys: WeakKeyDictionary[BaseGroupChat, dict[int, str]] = WeakKeyDictionary()
"""What `team.run()` with no task resumes: a key for each of the team's budgets that is paused."""


class TeamCall(NamedTuple):
    """What the functions given as `tenant=`, `caps=` and so on receive."""

    team: BaseGroupChat
    task: Any


def install() -> None:
    patch(BaseGroupChat, "run_stream", _run_stream)
    patch(MagenticOneGroupChat, "__init__", _limits.note_max_turns)
    patch(OrTerminationCondition, "reset", _reset)
    patch(AndTerminationCondition, "reset", _reset)
    for hook in _optional.HOOKS:
        hook()


async def _reset(original: Callable[..., Awaitable[None]], condition: object, /) -> None:
    if chat := CHAT.get():
        chat.note_ending(condition)
    await original(condition)


async def _run_stream(original: Callable[..., Stream], team: BaseGroupChat, /, **options: Any) -> Stream:
    if (adapters := _limits.adapters_in(team)) or current_run():
        stream = relay(_TeamRun(team, adapters, options, original).run)
    else:
        stream = original(team, **options)
    async with aclosing(stream):
        async for message in stream:
            yield message


class _TeamInvocation(Invocation):
    def ending(self, value: Any, error: BaseException | None) -> str | None:
        """A paused team returns its result, and the run's id is the key that it resumes by."""
        return self.run.run_id if self.run.request and not error else None


class _TeamRun:
    """One call of `run_stream`. A team with no BudgetTermination joins the run that it is in."""

    def __init__(self, team: BaseGroupChat, adapters: list[Adapter], options: Any, original: Any) -> None:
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
        invocation = (_TeamInvocation if self._adapters else Invocation)(
            adapter,
            self._call,
            lambda: _limits.budget_from(self._team),
            resumes=keys.get(len(inner)),
            hooks=_optional.HOOKS,
        )

        async def work() -> TaskResult:
            invocation.run.partial = self._result
            keys.pop(len(inner), None)
            await (self._within(inner, emit) if inner else self._play(invocation, emit))
            if self._adapters and invocation.run.request:
                keys[len(inner)] = invocation.run.run_id
            return self._result

        try:
            await invocation.acall(work)
        except BudgetExceeded as stop:
            if stop.outcome.status is Status.FAILED:
                raise
        outcome = invocation.run.outcome
        if outcome.stop and (invocation.run.stop or outcome.stop.bound != "framework_limit"):
            self._result.stop_reason = f"{outcome.status} ({outcome.stop.bound}): {outcome.stop.detail}"

    async def _play(self, invocation: Invocation, emit: Emit) -> None:
        team_id, loop = getattr(self._team, "_team_id", str(id(self._team))), asyncio.get_running_loop()
        chat = Chat(self._team, self._adapters, invocation)
        if CHATS.setdefault(team_id, chat) is not chat:
            raise ValueError("The team is already running, it cannot run again until it is stopped.")

        def cancel_run() -> None:
            """The deadline and a kill cancel the token too. Then their stop must not be replaced."""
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
        with setting(CHAT, chat):
            reading = asyncio.create_task(self._read(emit))
        try:
            await asyncio.shield(reading)
        except asyncio.CancelledError:
            chat.token.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            raise
        except RuntimeError:
            if not _optional.TURNS():  # a refused turn has then failed the team
                raise_if_stopped()
            raise
        finally:
            undo()
            del CHATS[team_id]
        if self._adapters and chat.limit and not chat.is_over:
            reason = (self._result.stop_reason or "").rstrip(".")
            invocation.framework_limit(f"Stopped by AutoGen's own limit: {reason}.", chat.limit.figure)

    async def _read(self, emit: Emit) -> None:
        async for message in self._stream():
            if isinstance(message, TaskResult):
                self._result.stop_reason = message.stop_reason
                continue
            if not isinstance(message, ModelClientStreamingChunkEvent):
                self._messages.append(message)
            emit(message)
