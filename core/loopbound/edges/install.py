"""The patches that the core itself needs."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from loopbound.edges import patches, strict
from loopbound.edges.http import transport
from loopbound.edges.http.send import Hook
from loopbound.runtime.refusal import Halt
from loopbound.runtime.scope import SCOPE, call_within

_GEMINI = "google.genai._api_client"
_CREWAI = "crewai.task"


def install() -> None:
    patches.once(_http_and_threads)
    if _GEMINI in sys.modules:
        patches.once(_gemini)
    if _CREWAI in sys.modules:
        patches.once(_crewai)


def set_strict(on: bool = True) -> None:
    """Refuse every model request that this process makes outside a run."""
    install()
    strict.on = on


def _http_and_threads() -> None:
    for name, core in (("httpx", "httpcore"), ("httpx2", "httpcore2")):
        if not find_spec(name):
            continue
        lib = import_module(name)
        hook = Hook(lib)
        patches.patch(lib.Client, "send", hook.send)
        patches.patch(lib.AsyncClient, "send", hook.asend)
        patches.patch(lib.HTTPTransport, "handle_request", transport.handle)
        patches.patch(lib.AsyncHTTPTransport, "handle_async_request", transport.ahandle)
        if find_spec(core):
            patches.patch(import_module(core).HTTP11Connection, "handle_request", transport.on_connection)
    patches.patch(ThreadPoolExecutor, "submit", _submit)


def _submit(original: Callable[..., Any], pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := SCOPE.get()) is None:
        return original(pool, fn, *args, **kwargs)
    # A new worker must not keep the run: from Python 3.14 on, a thread can inherit its starter's context.
    return call_within(None, original, pool, call_within, scope, fn, *args, **kwargs)


def _gemini() -> None:
    patches.patch(sys.modules[_GEMINI].BaseApiClient, "_use_aiohttp", _use_aiohttp)


def _use_aiohttp(original: Callable[..., Any], client: Any) -> Any:
    """Gemini's async client prefers aiohttp where that is installed, and the hook would not see it."""
    return SCOPE.get() is None and not strict.on and original(client)


def _crewai() -> None:
    patches.patch(sys.modules[_CREWAI].Task, "_execute_task_async", _wake_the_crew)


def _wake_the_crew(original: Callable[..., Any], *args: Any) -> None:
    """A crew waits for ever for an async task that a `BaseException` ended, even with no adapter."""
    try:
        original(*args)
    except Halt as halt:
        args[-1].set_exception(halt)
