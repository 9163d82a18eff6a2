"""A server on loopback through which another process's model calls spend from a run."""

from typing import TYPE_CHECKING

from loopbound.state.effects import drive
from loopbound.state.run import RunState

if TYPE_CHECKING:
    from loopbound.gateway.server import Gateway


def gateway_of(run: RunState) -> "Gateway":
    """The run's one gateway, which starts at the first call of this and ends with the run."""
    if run.postponed and not run.outcome:
        drive(run.postponed())
    gateway = run.attached(gateway_class())
    gateway.start()
    return gateway


def gateway_class() -> "type[Gateway]":
    try:
        import aiohttp  # noqa: F401
    except ImportError as error:
        raise ImportError("The gateway needs aiohttp. Install loopbound with its `run` extra.") from error
    from loopbound.gateway.server import Gateway

    return Gateway
