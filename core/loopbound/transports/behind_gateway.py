"""What a run can tell from a request that goes to a gateway: who sells the call, and who counts it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from loopbound.state.run import RunState

ADDRESS = "LOOPBOUND_GATEWAY"
"""The variable that holds the gateway's URL as a proxy, with its secret as the password."""
PREFIX = "/loopbound-"
"""With the secret after it, this starts the path of a base URL that was replaced."""
_SECRET = re.compile(r"loopbound[-:]([0-9a-f]+)")
_ROUTE = re.compile(rf"{PREFIX}[0-9a-f]+/\d+-([^/]+)")
_runs: dict[str, RunState] = {}
"""The run of each gateway in this process, by the gateway's secret."""


@contextmanager
def serving(secret: str, run: RunState) -> Iterator[None]:
    _runs[secret] = run
    run.attached(own_paths).append(f"{PREFIX}{secret}/")
    try:
        yield
    finally:
        del _runs[secret]


def run_behind(address: str) -> RunState | None:
    """The run that a gateway charges, if that gateway is in this process."""
    return _runs.get(found[1]) if (found := _SECRET.search(address)) else None


def upstream_host(path: str) -> str | None:
    """The host that a gateway's path leads to, through any further gateways."""
    return found[-1] if path.startswith(PREFIX) and (found := _ROUTE.findall(path)) else None


def own_paths(run: RunState) -> list[str]:
    """To attach to a run: how the paths of its own gateway start. The gateway counts the calls sent there."""
    return []
