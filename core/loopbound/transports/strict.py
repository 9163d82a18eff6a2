"""Strict mode: no model request outside a run."""

from loopbound.dialects import Dialect
from loopbound.dialects.base import Unreadable
from loopbound.transports.exchange import Request
from loopbound.transports.refusal import MadeUpReply, refusal

on = False

DETAIL = (
    "Strict mode refused a model call outside any run. Make it inside budget.run(...) or an adapter; "
    "a bare thread needs run.bind(fn)."
)


def refusal_for(dialect: Dialect, request: Request) -> MadeUpReply | None:
    """None if this is no model request."""
    try:
        is_model_request = dialect(request.body, request.host, request.path, True) is not None
    except Unreadable:
        is_model_request = True
    return refusal("strict", DETAIL) if is_model_request else None
