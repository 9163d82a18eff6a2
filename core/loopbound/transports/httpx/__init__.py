"""httpx and httpx2, under the OpenAI, Anthropic and Gemini SDKs."""

import sys

from loopbound.patching.optional import optional, when_imported
from loopbound.patching.registry import patch
from loopbound.transports.httpx import attempts
from loopbound.transports.httpx.client import Hook


class _Library:
    def __init__(self, name: str, core: str) -> None:
        self._name, self._core = name, core
        self.count_attempts = optional("Retries inside an httpx transport are not counted")(self._attempts)
        self.learn_sockets = optional("The deadline cannot end a sync reply that drips")(self._sockets)

    def install(self) -> None:
        when_imported(self._name, self._clients)
        when_imported(self._name, self.count_attempts)
        when_imported(self._core, self.learn_sockets)

    def _clients(self) -> None:
        lib = sys.modules[self._name]
        hook = Hook(lib)
        patch(lib.Client, "send", hook.send)
        patch(lib.AsyncClient, "send", hook.asend)

    def _attempts(self) -> None:
        lib = sys.modules[self._name]
        patch(lib.HTTPTransport, "handle_request", attempts.handle)
        patch(lib.AsyncHTTPTransport, "handle_async_request", attempts.ahandle)

    def _sockets(self) -> None:
        patch(sys.modules[self._core].HTTP11Connection, "handle_request", attempts.on_connection)


_LIBRARIES = (_Library("httpx", "httpcore"), _Library("httpx2", "httpcore2"))
OPTIONAL = tuple(hook for each in _LIBRARIES for hook in (each.count_attempts, each.learn_sockets))


def install() -> None:
    for library in _LIBRARIES:
        library.install()
