"""The clients other than httpx. Each one's transport is loaded when its library is."""

import sys
from collections.abc import Callable
from importlib import import_module

from loopbound.patching.optional import OptionalPatch, optional, when_imported
from loopbound.patching.registry import patch
from loopbound.transports import retries, signing


def _transport(client: str, module: str, install: str = "install") -> OptionalPatch:
    @optional(f"Model calls through {client} are not seen", hard=False)
    def load() -> None:
        getattr(import_module(f"loopbound.transports.{module}"), install)()

    return load


def _hook(
    lost: str, module: str, owner: str, method: str, wrapper: Callable[..., object]
) -> tuple[str, OptionalPatch]:
    return module, optional(lost)(lambda: patch(getattr(sys.modules[module], owner), method, wrapper))


_UNCAPPED = "A signed request to Bedrock cannot be given an output cap"
_LATE = "boto3's sleep before a retry can outlast the deadline"
_BY_MODULE = dict(
    [
        ("urllib3", _transport("requests, boto3 or urllib3", "urllib3")),
        ("urllib.request", _transport("urllib", "urllib")),
        ("aiohttp", _transport("aiohttp", "aiohttp")),
        ("dspy._vendor.lm15.transports._sync", _transport("DSPy", "dspy")),
        ("dspy._vendor.lm15.transports._async", _transport("DSPy", "dspy", "install_async")),
        ("websockets.sync.client", _transport("websockets", "sockets.websockets")),
        ("websockets.asyncio.client", _transport("websockets", "sockets.websockets", "install_async")),
        ("aiohttp.client_ws", _transport("aiohttp's WebSockets", "sockets.aiohttp")),
        ("grpc._channel", _transport("gRPC", "grpc")),
        ("grpc.aio._channel", _transport("gRPC", "grpc", "install_async")),
        _hook(_UNCAPPED, "botocore.auth", "SigV4Auth", "add_auth", signing.remember),
        _hook(_UNCAPPED, "botocore.crt.auth", "CrtSigV4Auth", "add_auth", signing.remember),
        _hook(_LATE, "botocore.retryhandler", "RetryHandler", "__call__", retries.shorten_backoff),
        _hook(
            _LATE, "botocore.retries.standard", "ExponentialBackoff", "delay_amount", retries.shorten_backoff
        ),
    ]
)
OPTIONAL = tuple(_BY_MODULE.values())


def install() -> None:
    for module, patches in _BY_MODULE.items():
        when_imported(module, patches)
