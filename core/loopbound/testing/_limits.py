"""Scripts for servers that reject requests which others take. Each wraps the script for what it accepts."""

from collections.abc import Callable

from ._scripts import as_function
from ._values import Reply, Request, Script, ScriptFunction


def rejects(field: str, then: Script = "Done.", *, status: int = 400) -> ScriptFunction:
    """Reject a request that has this top-level field, as Azure with `data_sources` does `stream_options`.

    Args:
        field: The field's name.
        then: The script for the requests that it accepts.
        status: The HTTP status of a rejection.
    """
    message = f"Validation error at #/{field}: Extra inputs are not permitted"
    return _unless(lambda request: field in request.body and message, status, then)


def context_window(tokens: int, then: Script = "Done.") -> ScriptFunction:
    """Reject a request whose input and cap together pass `tokens`, as vLLM does.

    Args:
        tokens: The size of the window.
        then: The script for the requests that it accepts.
    """

    def problem(request: Request) -> str | bool:
        cap = request.cap or 0
        return request.input_tokens + cap > tokens and (
            f"This model's maximum context length is {tokens} tokens. However, you requested "
            f"{request.input_tokens + cap} tokens ({request.input_tokens} in the messages, {cap} in the "
            "completion). Please reduce the length of the messages or completion."
        )

    return _unless(problem, 400, then)


def tokens_per_minute(tokens: int, then: Script = "Done.") -> ScriptFunction:
    """Answer 429 to a request whose input or cap alone passes `tokens`, as a new OpenAI account does.

    Args:
        tokens: The account's limit.
        then: The script for the requests that it accepts.
    """

    def problem(request: Request) -> str | bool:
        size = max(request.input_tokens, request.cap or 0)
        return size > tokens and (
            f"Request too large for {request.model} on tokens per min (TPM): Limit {tokens}, "
            f"Requested {size}. The input or output tokens must be reduced in order to run successfully."
        )

    return _unless(problem, 429, then)


def _unless(problem: Callable[[Request], str | bool], status: int, then: Script) -> ScriptFunction:
    accept = as_function(then)

    def script(request: Request) -> Reply | str:
        if message := problem(request):
            return Reply(str(message), status=status, headers={"retry-after-ms": "1"})
        return accept(request)

    return script
