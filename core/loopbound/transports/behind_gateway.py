"""What a run can tell from a request that goes to a gateway: who sells the call, and who counts it."""

import re

from loopbound.state.run import RunState

PREFIX = "/loopbound-"
_ROUTE = re.compile(rf"{PREFIX}[0-9a-f]+/\d+-([^/]+)")


def upstream_host(path: str) -> str | None:
    """The host that a gateway's path leads to, through any further gateways."""
    return found[-1] if path.startswith(PREFIX) and (found := _ROUTE.findall(path)) else None


def own_paths(run: RunState) -> list[str]:
    """To attach to a run: how the paths of its own gateway start. The gateway counts the calls sent there."""
    return []
