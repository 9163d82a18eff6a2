"""What a model step and a tool step share: admit the call, run its body under the deadline, and settle it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Generic, TypeVar, cast

from loopbound.calls.call import Call
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.interrupt import cancellable, interruptible
from loopbound.state.scope import Scope, Within, call_within

T = TypeVar("T")
R = TypeVar("R")


class Step(ABC, Generic[R]):
    """`R` is what a refused step returns in place of its body's result."""

    _call: Call | None
    _scope: Scope | None
    _what: str

    @abstractmethod
    def _admit(self, *, is_async: bool) -> Routine[R | None]: ...

    @abstractmethod
    def _succeeded(self, result: object) -> Routine[object]: ...

    @abstractmethod
    def _failed(self, error: BaseException) -> Routine[R | None]: ...

    def active(self) -> Within:
        """A block whose work is this call's."""
        return Within(self._scope)

    def admit(self) -> R | None:
        """Ask the run whether the call may start, and hold room for it."""
        return drive(self._admit(is_async=False))

    async def aadmit(self) -> R | None:
        """Like `admit`, on an event loop."""
        return await adrive(self._admit(is_async=True))

    def call(self, body: Callable[[], T]) -> T | R:
        """Admit the call, make it, and charge it.

        Args:
            body: Makes the call. If it returns a coroutine, so does this, and the call ends when that does.
        """
        if not (call := self._call):
            return body()
        if refusal := self.admit():
            return refusal
        try:
            result = self._wait_for(call, lambda: call_within(self._scope, body))
        except BaseException as error:
            if refusal := drive(self._failed(error)):
                return refusal
            raise
        if isinstance(result, CoroutineType):
            return cast(T, self._run(call, lambda: result))
        drive(self._succeeded(result))
        return result

    async def acall(self, body: Callable[[], Awaitable[T]]) -> T | R:
        """Like `call`, for an async `body`.

        Args:
            body: Makes the call. The deadline cancels it.
        """
        if not (call := self._call):
            return await body()
        return await self.aadmit() or await self._run(call, body)

    async def _run(self, call: Call, body: Callable[[], Awaitable[T]]) -> T | R:
        try:
            with self.active():
                result = await self._await(call, body())
        except BaseException as error:
            if refusal := await adrive(self._failed(error)):
                return refusal
            raise
        await adrive(self._succeeded(result))
        return result

    def _wait_for(self, call: Call, fn: Callable[[], T]) -> T:
        return interruptible(call.run, self._what, fn, on_left=lambda error: drive(self._failed(error)))

    async def _await(self, call: Call, work: Awaitable[T]) -> T:
        return await cancellable(call.run, work)
