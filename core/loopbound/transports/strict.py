"""Strict mode: no model request outside a run, and none that a run could not bound."""

from typing import TYPE_CHECKING

from loopbound.state.scope import Scope
from loopbound.transports.messages import Request
from loopbound.transports.refusal import MadeUpReply, refusal

if TYPE_CHECKING:
    from loopbound.dialects import Dialect

on = False
only_server: str | None = None
"""While a test has the `provider` fixture: the one "host:port" that model requests may go to."""

DETAIL = (
    "Strict mode refused a model call outside any run. Make it inside budget.run(...) or an adapter; "
    "a bare thread needs run.bind(fn)."
)
_ELSEWHERE = (
    "This test has the provider fixture, so a model call to another server ({}) was refused. "
    "Make the client inside the test, or give it provider.base_url."
)
_NO_DIALECT = "Strict mode refused a model call, because {}."


def is_watching() -> bool:
    """Whether `refusal_for` may refuse anything, so that requests outside a run need a look too."""
    return on or only_server is not None


def refusal_for(dialect: "Dialect", request: Request, scope: Scope | None) -> MadeUpReply | None:
    from loopbound.dialects.base import Unreadable
    from loopbound.dialects.unknown import Unknown

    try:
        parsed = dialect(request.body, request.host, request.path, True)
    except Unreadable:
        return refusal("strict", DETAIL) if on and not scope else None  # a run stops for it
    if parsed and only_server not in (None, f"{request.host}:{request.port}"):
        return refusal("strict", _ELSEWHERE.format(request.host))
    if not on:
        return None
    if scope and isinstance(parsed, Unknown):
        return refusal("strict", _NO_DIALECT.format(parsed.prompt.unbounded))
    return refusal("strict", DETAIL) if parsed and not scope else None
