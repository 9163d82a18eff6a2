"""One run for each request of an ASGI application. See docs/service.md."""

from loopbound.asgi.middleware import BudgetMiddleware

__all__ = ["BudgetMiddleware"]
