"""grpcio, under xAI's SDK and Vertex AI's. A call is admitted before it leaves, and charged afterwards."""

import sys
from collections.abc import AsyncIterator, Callable
from copy import copy
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

from loopbound.calls import lost_usage, off_wire, settling
from loopbound.calls.carry_out import admit_model
from loopbound.calls.model_call import ModelCall
from loopbound.calls.request_hold import hold_request
from loopbound.dialects.base import ModelRequest
from loopbound.dialects.grpc import Method, method_at
from loopbound.dialects.orders.reading import last_segment
from loopbound.dialects.orders.request import OrderRequest
from loopbound.dialects.shapes import Json, dump
from loopbound.lifecycle.watchdog import watchdog
from loopbound.orders.call import OrderCall
from loopbound.patching.registry import patch
from loopbound.state import events
from loopbound.state.effects import Routine, adrive, drive
from loopbound.state.refusal import Refused, exceeded, refused
from loopbound.state.scope import Scope, current
from loopbound.transports import strict
from loopbound.transports.messages import cannot_count
from loopbound.values.amounts import Amounts
from loopbound.values.prompt import Prompt

_NEVER_BILLED = {
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
}


def install() -> None:
    channel = sys.modules["grpc._channel"]
    patch(channel._UnaryUnaryMultiCallable, "__call__", _unary)
    patch(channel._UnaryUnaryMultiCallable, "with_call", _unary)
    patch(channel._UnaryUnaryMultiCallable, "future", _future)
    patch(channel._UnaryStreamMultiCallable, "__call__", _stream)
    patch(channel._SingleThreadedUnaryStreamMultiCallable, "__call__", _stream)
    patch(channel._StreamStreamMultiCallable, "__call__", _both_ways)


def install_async() -> None:
    channel = sys.modules["grpc.aio._channel"]
    patch(channel.UnaryUnaryMultiCallable, "__call__", _with_interceptor)
    patch(channel.UnaryStreamMultiCallable, "__call__", _with_interceptor)
    patch(channel.StreamStreamMultiCallable, "__call__", _with_interceptor)


def _as_json(message: Any) -> Json:
    message = type(message).pb(message) if hasattr(type(message), "pb") else message  # Google wraps them
    data: Json = import_module("google.protobuf.json_format").MessageToDict(message)
    return data


_method_at = lru_cache(1024)(method_at)


class _Call:
    """One paid call, from its admission to its last message."""

    def __init__(self, scope: Scope, method: Method, request: Json, given: ModelRequest | None) -> None:
        self._read_reply, self._request = method.read_reply, request
        self.messages: list[Any] = []
        self._hold: Callable[[Any], Routine[None]]
        if isinstance(given, OrderRequest):
            self._call: ModelCall = OrderCall(scope, given)
            self._hold = OrderCall.take_hold
        elif given:
            self._call, self._hold = ModelCall(scope, given.prompt, given), hold_request
            self._call.put_on_wire(dump(request), f"grpc:{given.prompt.host}", cannot_count)
        else:
            self._call = ModelCall(scope, Prompt(last_segment(request.get("model")), b""))
            self._hold = off_wire.hold_call

    def admit(self, timeout: float | None, *, is_async: bool) -> Routine[float | None]:
        """Returns the timeout that keeps the run's deadline."""
        call, run = self._call, self._call.run
        try:
            yield from admit_model(call, self._hold, is_async=is_async)
        except Refused as refusal:
            raise exceeded(run, refusal.stopped) from None
        call.hold.idle_since = None
        left = max(run.least_seconds_left(), 0) + 0.05
        return timeout if run.bounds.approver or left > 10**8 else min(left, timeout or left)

    def end(self, error: BaseException | None = None) -> Routine[None]:
        call, code = self._call, getattr(error, "code", None)
        if not call.hold.is_open:
            return
        if error and not self.messages and callable(code) and code().name in _NEVER_BILLED:
            yield from lost_usage.after_error(call, code().name, was_sent=False)
        elif isinstance(call, OrderCall):
            yield from call.settle(call.record(Amounts(model_calls=1), estimated=error is not None))
        elif error and not self.messages:
            yield from self._settle_lost(error)
        elif self._read_reply:
            reply = self._read_reply([*map(_as_json, self.messages)])
            yield from off_wire.settle_reply(call, reply, self._request)
        else:
            yield from settling.finish(call, call.request.read(dump(_as_json(self.messages[0]))))

    def _settle_lost(self, error: BaseException) -> Routine[None]:
        if self._read_reply:
            text = "A gRPC call got no reply, and may have been billed more than it was charged."
            events.warn(self._call.run, "hard:grpc", text, hard=False)
            return off_wire.settle_failed(self._call, error)
        return lost_usage.after_error(self._call, type(error).__name__, was_sent=True)

    def end_later(self) -> None:
        """For a stream that was dropped."""
        if self._call.hold.is_open:
            watchdog.jobs.append(partial(drive, self.end(ConnectionAbortedError())))

    def failed(self, error: BaseException) -> Routine[None]:
        """Raises the stop in place of an error that the run's deadline caused."""
        yield from self.end(error)
        if isinstance(error, Exception) and (run := self._call.run).is_aborted():
            raise exceeded(run, refused(run).stopped) from None


def _call_for(callable_: Any, request: Any) -> _Call | None:
    name = callable_._method
    if not (method := _method_at(name.decode() if isinstance(name, bytes) else name)):
        return None
    if (scope := current()) is None and strict.on:
        raise RuntimeError(strict.DETAIL)
    if not scope:
        return None
    data = {} if request is None else _as_json(request)
    given = method.read_request(data) if method.read_request else None
    return _Call(scope, method, data, given) if given or method.read_reply else None


def _start(
    call: _Call,
    original: Callable[..., Any],
    callable_: Any,
    request: Any,
    timeout: float | None = None,
    *args: Any,
    **options: Any,
) -> Any:
    timeout = drive(call.admit(timeout, is_async=False))
    try:
        return original(callable_, request, timeout, *args, **options)
    except BaseException as error:
        drive(call.failed(error))
        raise


def _unary(original: Callable[..., Any], callable_: Any, request: Any, *args: Any, **options: Any) -> Any:
    if not (call := _call_for(callable_, request)):
        return original(callable_, request, *args, **options)
    result = _start(call, original, callable_, request, *args, **options)
    call.messages.append(result[0] if isinstance(result, tuple) else result)  # `with_call` gives a pair
    drive(call.end())
    return result


def _future(original: Callable[..., Any], callable_: Any, request: Any, *args: Any, **options: Any) -> Any:
    if not (call := _call_for(callable_, request)):
        return original(callable_, request, *args, **options)

    def settle(future: Any) -> None:
        error = ConnectionAbortedError() if future.cancelled() else future.exception()
        call.messages += [] if error else [future.result()]
        drive(call.end(error))

    future = _start(call, original, callable_, request, *args, **options)
    future.add_done_callback(settle)
    return future


def _stream(original: Callable[..., Any], callable_: Any, request: Any, *args: Any, **options: Any) -> Any:
    if not (call := _call_for(callable_, request)):
        return original(callable_, request, *args, **options)
    return _watched_class()(_start(call, original, callable_, request, *args, **options), call)


def _both_ways(original: Callable[..., Any], callable_: Any, *args: Any, **options: Any) -> Any:
    """A stream of requests is one order, which only a price for each request can bound."""
    if call := _call_for(callable_, None):
        drive(call.admit(None, is_async=False))
        drive(call.end())
    return original(callable_, *args, **options)


@cache
def _watched_class() -> Any:
    from wrapt import ObjectProxy

    class Watched(ObjectProxy):  # type: ignore[type-arg]
        """A stream of messages that is also the handle of its call."""

        def __init__(self, stream: Any, call: _Call) -> None:
            super().__init__(stream)
            self._self_call = call

        def __iter__(self) -> Any:
            return self

        def __next__(self) -> Any:
            try:
                message = next(self.__wrapped__)
            except StopIteration:
                drive(self._self_call.end())
                raise
            except BaseException as error:
                drive(self._self_call.failed(error))
                raise
            self._self_call.messages.append(message)
            return message

        def __del__(self) -> None:
            self._self_call.end_later()

    return Watched


def _with_interceptor(original: Callable[..., Any], callable_: Any, *args: Any, **options: Any) -> Any:
    """An async call starts at once, so only an interceptor can wait for its hold."""
    name = callable_._method
    if _method_at(name.decode()) and (current() or strict.on):
        channel_callable, callable_ = callable_, copy(callable_)
        callable_._interceptors = [*(callable_._interceptors or ()), _interceptor_class()(channel_callable)]
    return original(callable_, *args, **options)


@cache
def _interceptor_class() -> Any:
    aio = sys.modules["grpc.aio"]

    class Interceptor(aio.UnaryUnaryClientInterceptor, aio.UnaryStreamClientInterceptor):  # type: ignore[misc, name-defined]
        def __init__(self, callable_: Any) -> None:
            self._callable = callable_

        async def _start(self, proceed: Any, details: Any, request: Any) -> tuple[_Call | None, Any]:
            if call := _call_for(self._callable, request):
                details = details._replace(timeout=await adrive(call.admit(details.timeout, is_async=True)))
            return call, await proceed(details, request)

        async def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
            call, sent = await self._start(proceed, details, request)
            if not call:
                return sent
            try:
                call.messages.append(await sent)
            except BaseException as error:
                await adrive(call.failed(error))
                raise
            await adrive(call.end())
            return sent

        async def intercept_unary_stream(self, proceed: Any, details: Any, request: Any) -> Any:
            call, sent = await self._start(proceed, details, request)
            return _awatch(call, sent) if call else sent

        async def intercept_stream_stream(self, proceed: Any, details: Any, requests: Any) -> Any:
            if call := _call_for(self._callable, None):
                await adrive(call.admit(None, is_async=True))
                await adrive(call.end())
            return await proceed(details, requests)

    return Interceptor


async def _awatch(call: _Call, messages: Any) -> AsyncIterator[Any]:
    try:
        async for message in messages:
            call.messages.append(message)
            yield message
    except BaseException as error:
        await adrive(call.failed(error))
        raise
    await adrive(call.end())
