"""Strict mode: no model request outside a run."""

from collections.abc import Callable
from typing import Any

from loopbound.dialects.base import Unreadable

on = False

DETAIL = (
    "Strict mode refused a model call outside any run. Make it inside budget.run(...) or an adapter; "
    "a bare thread needs run.bind(fn)."
)


def is_model_request(dialect: Callable[[bytes, str, str, bool], object], request: Any) -> bool:
    try:
        return dialect(request.content, request.url.host, request.url.path, True) is not None
    except Unreadable:
        return True
