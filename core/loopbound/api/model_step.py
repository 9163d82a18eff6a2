"""Put a model call that is seen above the wire through the current run. Outside a run it does nothing."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Never, TypeVar

from loopbound.api.step import Step
from loopbound.calls import off_wire
from loopbound.calls.carry_out import admit_model
from loopbound.calls.model_call import ModelCall
from loopbound.lifecycle.dropped import Droppable
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.refusal import Refused, exceeded, is_refusal
from loopbound.state.scope import call_within, current
from loopbound.transports import strict
from loopbound.values.prompt import Prompt

T = TypeVar("T")
_END: Any = object()


def _join(chunks: list[Any]) -> object:
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks[-1]


def plain_reply(
    text: str | None,
    calls: Iterable[tuple[str | None, object]],
    input_tokens: int | None,
    output_tokens: int | None,
) -> object:
    """A reply for `ModelStep`, made of its parts.

    Args:
        text: What the model said.
        calls: Each tool call's name and arguments.
        input_tokens: The reported input. If both counts are 0 or None, the usage is unknown.
        output_tokens: The reported output.
    """
    usage = (
        {"input_tokens": input_tokens, "output_tokens": output_tokens}
        if input_tokens or output_tokens
        else {}
    )
    return {
        "text": text or "",
        "tool_calls": [{"name": name, "args": args} for name, args in calls],
        "usage": usage,
    }


class ModelStep(Step[Never]):
    """A model call as a framework sees it. If it sends a request while `active`, it counts once.

    Use `call` or `acall`; from hooks, use `admit`, `active` and `finish`. A refusal is `BudgetExceeded`. The
    prompt and the reply are looked at only if nothing reaches the wire.

    Args:
        model: The model's name, by which the call is priced.
        prompt: Any value that shows the input.
        offers_tools: Whether the model may call tools.
        reads_usage: Leave a stream's usage in it, for a framework that counts usage which it did not ask for.
        read: Turns the framework's own reply into one that loopbound can read, or into None for a cache hit.
    """

    _call: ModelCall | None
    _what = "A model call"

    def __init__(
        self,
        model: str = "",
        prompt: object = None,
        *,
        offers_tools: bool = True,
        reads_usage: bool = False,
        read: Callable[[Any], object] | None = None,
    ) -> None:
        scope = current()
        if scope is None and strict.on:
            raise RuntimeError(strict.DETAIL)
        self._prompt, self._read = prompt, read
        self._call = ModelCall(scope, Prompt(model, b"", offers_tools=offers_tools)) if scope else None
        if self._call:
            self._call.reads_usage = reads_usage
        self._scope = scope._replace(model_call=self._call) if scope else None

    @property
    def wrapping_up(self) -> bool:
        """This is the run's last call. On the wire its tools are switched off for you."""
        return bool(self._call and self._call.last_of)

    def _admit(self, *, is_async: bool) -> Routine[None]:
        if call := self._call:
            try:
                yield from admit_model(call, off_wire.hold_call, is_async=is_async)
            except Refused as refusal:
                raise exceeded(call.run, refusal.stopped) from None

    def _finish(self, reply: object, error: BaseException | None, cached: bool) -> Routine[None]:
        if not ((call := self._call) and self._is_off_the_wire()):
            return
        if error:
            never_left = is_refusal(error) and not call.run.is_aborted()
            yield from call.settle(None) if never_left else off_wire.settle_failed(call, error)
        elif cached or (self._read and (reply := self._read(reply)) is None):
            yield from off_wire.settle_cached(call)
        else:
            from loopbound.dialects.off_wire import read_value

            yield from off_wire.settle_reply(call, read_value(reply), self._prompt)

    def _succeeded(self, result: object) -> Routine[None]:
        return self._finish(result, None, False)

    def _failed(self, error: BaseException) -> Routine[None]:
        yield from self._finish(None, error, False)
        if isinstance(error, Refused) and self._call:  # the call was interrupted
            raise exceeded(self._call.run, error.stopped) from None

    def finish(
        self, reply: object = None, *, error: BaseException | None = None, cached: bool = False
    ) -> None:
        """End a call that was admitted, and charge it.

        Args:
            reply: What the model answered.
            error: What the call raised, if it failed.
            cached: The reply came from the framework's cache, so nothing was billed.
        """
        drive(self._finish(reply, error, cached))

    async def afinish(
        self, reply: object = None, *, error: BaseException | None = None, cached: bool = False
    ) -> None:
        """Like `finish`, on an event loop.

        Args:
            reply: What the model answered.
            error: What the call raised, if it failed.
            cached: The reply came from the framework's cache, so nothing was billed.
        """
        await adrive(self._finish(reply, error, cached))

    def stream(self, chunks: Iterator[T], join: Callable[[list[T]], object] = _join) -> Iterator[T]:
        """Like `call`, for a reply that is yielded lazily.

        Args:
            chunks: The reply's pieces, not yet begun.
            join: Makes the whole reply of them.
        """
        self.admit()
        generator = Droppable()
        seen: list[T] = []
        try:
            while (chunk := self._pull(chunks)) is not _END:
                seen.append(chunk)
                yield chunk
        except GeneratorExit:
            getattr(chunks, "close", tuple)()
        except BaseException as error:
            drive(self._failed(error))
            raise
        generator.end(lambda: self.finish(join(seen)))

    async def astream(
        self, chunks: AsyncIterator[T], join: Callable[[list[T]], object] = _join
    ) -> AsyncIterator[T]:
        """Like `stream`, for an async iterator.

        Args:
            chunks: The reply's pieces, not yet begun.
            join: Makes the whole reply of them.
        """
        await self.aadmit()
        seen: list[T] = []
        try:
            while (chunk := await self._apull(chunks)) is not _END:
                seen.append(chunk)
                yield chunk
        except GeneratorExit:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        except BaseException as error:
            await adrive(self._failed(error))
            raise
        await self.afinish(join(seen))

    def _is_off_the_wire(self) -> bool:
        return bool(self._call and self._call.hold.is_open)

    def _pull(self, chunks: Iterator[Any]) -> Any:
        if not (self._call and self._is_off_the_wire()):
            return call_within(self._scope, next, chunks, _END)
        return self._wait_for(self._call, lambda: call_within(self._scope, next, chunks, _END))

    async def _apull(self, chunks: AsyncIterator[Any]) -> Any:
        with self.active():
            if not (self._call and self._is_off_the_wire()):
                return await anext(chunks, _END)
            return await self._await(self._call, anext(chunks, _END))
