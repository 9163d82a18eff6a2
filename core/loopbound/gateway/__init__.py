"""A proxy on loopback through which another process's model calls spend from a run.

`environment` tells the program where it is, `connections` sorts what arrives, `http1`, `http2` and
`websocket` speak to the program, `relay` decides what to do with a request, and `upstream` sends it on.
"""

import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from loopbound.gateway.options import Options
from loopbound.state.effects import drive
from loopbound.state.run import RunState

if TYPE_CHECKING:
    from loopbound.gateway.server import Gateway

__all__ = ["Options", "gateway_class", "gateway_of"]

_NEEDED = ("aiohttp", "certifi", "cryptography", "h2", "psutil")
_lock = threading.Lock()
_open: "dict[tuple[RunState, Options], Gateway]" = {}


def gateway_of(run: RunState, options: Options) -> "Gateway":
    """The run's gateway for these options, which starts at the first call of this and ends with the run."""
    if run.postponed and not run.outcome:
        drive(run.postponed())
    make, key = gateway_class(), (run, options)
    with _lock:
        if key not in _open:
            if not run.work.close_at_end(lambda: _close(key)):
                raise RuntimeError("The run has ended, so no more calls can spend from it.")
            _open[key] = make(run, options)
        return _open[key]


def _close(key: tuple[RunState, Options]) -> None:
    with _lock:
        gateway = _open.pop(key, None)
    if gateway:
        gateway.close()


def gateway_class() -> "type[Gateway]":
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise ImportError(f"The gateway needs {', '.join(missing)}. Install loopbound with its `run` extra.")
    from loopbound.gateway.server import Gateway

    return Gateway
