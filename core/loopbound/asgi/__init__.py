"""One run for each request of an ASGI application. See docs/how-to/service.md."""

from loopbound.asgi.middleware import BudgetMiddleware

__all__ = ["BudgetMiddleware"]
