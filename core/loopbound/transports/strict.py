"""Strict mode: no model request outside a run, and none that a run could not bound."""

from typing import TYPE_CHECKING

from loopbound.state.scope import Scope
from loopbound.transports.messages import Request
from loopbound.transports.refusal import MadeUpReply, refusal

if TYPE_CHECKING:
    from loopbound.dialects.paths import Dialect
    from loopbound.values.orders import Order

on = False
only_server: str | None = None
"""While a test has the `provider` fixture: the one "host:port" that model requests may go to."""

DETAIL = (
    "Strict mode refused a model call outside any run. Make it inside budget.run(...) or an adapter; "
    "a worker that was started outside the run needs run.bind(fn)."
)
_ELSEWHERE = (
    "This test has the provider fixture, so a model call to another server ({}) was refused. "
    "Make the client inside the test, or give it provider.base_url."
)


def is_watching() -> bool:
    """Whether `refusal_for` may refuse anything, so that requests outside a run need a look too."""
    return on or only_server is not None


def refusal_for(dialect: "Dialect", request: Request, scope: Scope | None) -> MadeUpReply | None:
    from loopbound.dialects.base import Unreadable
    from loopbound.dialects.orders.request import OrderRequest

    try:
        parsed = dialect(request.body, request.host, request.path, True)
    except Unreadable:
        return refusal("strict", DETAIL) if on and not scope else None  # a run stops for it
    order = parsed.order if isinstance(parsed, OrderRequest) else None
    if (
        parsed
        and not (order and order.is_trial)
        and only_server not in (None, f"{request.host}:{request.port}")
    ):
        return refusal("strict", _ELSEWHERE.format(request.host))
    if not on:
        return None
    if scope and order and (why := _why_unbounded(order, request, scope)):
        return refusal("strict", f"Strict mode refused a paid request, because {why}.")
    return refusal("strict", DETAIL) if parsed and not scope else None


def _why_unbounded(order: "Order", request: Request, scope: Scope) -> str | None:
    from loopbound.prices.quotes import quote

    if order.is_model_call:
        return None if order.has_dialect else order.unbounded
    is_in_store = order.ceiling or order.upload  # whether that can be bounded is found out with its hold
    unpriced = None if is_in_store else quote(order.items, request.host, scope.run.bounds.prices).unpriced
    return unpriced and f'"{unpriced.model}" has no known price'
