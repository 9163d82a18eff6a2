"""What a run can tell from a request that goes to a gateway: who sells the call, and who counts it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from loopbound.calls.call import Call
from loopbound.features import gateway_caps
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


def may_be_on_the_way(path: str) -> bool:
    return path.startswith(PREFIX) or ADDRESS in os.environ


def what_is_charged(call: Call, path: str) -> str:
    """For the header that keeps a gateway from charging a call again. Empty if there is nothing to say."""
    is_routed = path.startswith(PREFIX)
    if run_behind(path if is_routed else os.environ.get(ADDRESS, "")) in call.run.chain:
        return all_of_it()
    return gateway_caps.listed(call.accounts) if is_routed or gateway_caps.VARIABLE in os.environ else ""


def all_of_it() -> str:
    """That header's value for a call which the gateway's own run has counted, in the gateway's process."""
    return f"all, in process {os.getpid()}"
