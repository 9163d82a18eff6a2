"""Strict mode: no model request outside a run, and none that a run could not bound."""

from typing import TYPE_CHECKING

from loopbound.state.scope import Scope
from loopbound.transports.messages import Request
from loopbound.transports.refusal import MadeUpReply, refusal

if TYPE_CHECKING:
    from loopbound.dialects import Dialect

on = False

DETAIL = (
    "Strict mode refused a model call outside any run. Make it inside budget.run(...) or an adapter; "
    "a bare thread needs run.bind(fn)."
)
_NO_DIALECT = "Strict mode refused a model call, because {}."


def refusal_for(dialect: "Dialect", request: Request, scope: Scope | None) -> MadeUpReply | None:
    from loopbound.dialects.base import Unreadable
    from loopbound.dialects.unknown import Unknown

    try:
        parsed = dialect(request.body, request.host, request.path, True)
    except Unreadable:
        return None if scope else refusal("strict", DETAIL)  # a run stops for it
    if scope and isinstance(parsed, Unknown):
        return refusal("strict", _NO_DIALECT.format(parsed.prompt.unbounded))
    return refusal("strict", DETAIL) if parsed and not scope else None
