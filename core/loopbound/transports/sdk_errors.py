"""Make the error that an SDK raises for a refusal a `BudgetExceeded` too, so that either handler works."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, cast

from loopbound.patching.registry import patch
from loopbound.state import report
from loopbound.state.refusal import is_marked
from loopbound.state.run import RunState
from loopbound.state.scope import current
from loopbound.values.outcome import BudgetExceeded

_ERRORS = {
    "agent_framework.exceptions": "AgentFrameworkException",
    "aiohttp": "ClientResponseError",
    "anthropic": "APIStatusError",
    "azure.core.exceptions": "HttpResponseError",
    "botocore.exceptions": "ClientError",
    "cohere.core.api_error": "ApiError",
    "dspy._vendor.lm15.errors": "LM15Error",
    "dspy.utils.exceptions": "DSPyError",
    "google.genai._interactions_errors": "APIError",
    "google.genai.errors": "APIError",
    "groq": "APIStatusError",
    "httpx": "HTTPStatusError",
    "httpx2": "HTTPStatusError",
    "ollama": "ResponseError",
    "openai": "APIError",
    "pydantic_ai.exceptions": "ModelHTTPError",
    "requests": "RequestException",
    "urllib.error": "HTTPError",
}
"""By module, the base class of the errors that it raises for a status of 400. Many SDKs derive from these."""


class _Refused(BudgetExceeded):
    __init__ = Exception.__init__


def watch() -> None:
    """Called at each refusal, so a process whose runs never stop has none of these patches."""
    for module, name in _ERRORS.items():
        if (kind := getattr(sys.modules.get(module), name, None)) and "__init__" in vars(kind):
            patch(kind, "__init__", _made)


def _made(original: Callable[..., None], error: Exception, /, *args: Any, **kwargs: Any) -> None:
    original(error, *args, **kwargs)
    if isinstance(error, BudgetExceeded) or not (is_marked(error) and (scope := current())):
        return
    if stopped := scope.run.stopped() or next(filter(None, map(RunState.due_stop, scope.run.chain)), None):
        vars(error)["outcome"] = report.stopped_outcome(scope.run, stopped)
        error.__class__ = _also_exceeded(cast(Any, type(error)))


@cache
def _also_exceeded(kind: type[Exception]) -> type[Exception]:
    # Few SDKs' errors can be unpickled, so it goes to another process as a plain `BudgetExceeded`.
    fields = {"__module__": kind.__module__, "__reduce__": lambda error: (BudgetExceeded, (error.outcome,))}
    return type(kind.__name__, (kind, _Refused), fields)
