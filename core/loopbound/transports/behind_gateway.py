"""A gateway's URL names its upstream, so that a run in the program behind it prices calls by their seller."""

import re

PREFIX = "/loopbound-"
_ROUTE = re.compile(rf"{PREFIX}[0-9a-f]+/\d+-([^/]+)")


def upstream_host(path: str) -> str | None:
    """The host that a gateway's path leads to, through any further gateways."""
    return found[-1] if path.startswith(PREFIX) and (found := _ROUTE.findall(path)) else None
