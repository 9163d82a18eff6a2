"""Bedrock InvokeModel, whose body is each model family's own."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from . import _anthropic, _chat, _converse
from ._framing import AWS_EVENTS, encode
from ._output import Output
from ._prompt import Prompt, Turn, check_cap
from ._values import Json

FRAMING = AWS_EVENTS
error = _converse.error


def _api(body: Json) -> ModuleType | None:
    """The API whose body this family takes, or None for a family that takes one text."""
    if "messages" not in body:
        return None
    if "anthropic_version" in body:
        return _anthropic
    return _converse if "schemaVersion" in body or "inferenceConfig" in body else _chat


def read(path: str, body: Json) -> Prompt:
    model = _converse.model_of(path)
    if api := _api(body):
        prompt: Prompt = api.read(path, body | {"model": model})
    elif "inputText" in body:
        cap = body.get("textGenerationConfig", {}).get("maxTokenCount")
        prompt = Prompt(cap=cap, turns=[Turn("user", body["inputText"])])
    else:
        cap = body.get("max_gen_len" if "meta." in model else "max_tokens")
        prompt = Prompt(cap=cap, turns=[Turn("user", body.get("message") or body["prompt"])])
    return replace(prompt, model=model, stream=path.endswith("stream"))


def check(prompt: Prompt, body: Json) -> None:
    if api := _api(body):
        api.check(prompt, body)
    check_cap(prompt.cap, "the output cap")


def headers(output: Output) -> dict[str, str]:
    """Some families report their usage nowhere else."""
    usage = output.reported
    counts = {"input": usage.input - usage.cached - usage.written, "output": usage.output} if usage else {}
    return {f"x-amzn-bedrock-{name}-token-count": str(count) for name, count in counts.items()}


def whole(output: Output, body: Json) -> Json:
    if api := _api(body):
        return dict(api.whole(output, body))
    text = _text(output, body, output.text, last=True)
    return {"results": [text]} if "inputText" in body else text


def events(output: Output, body: Json) -> Iterator[Json]:
    if api := _api(body):
        *chunks, last = [event for event in api.events(output, body) if isinstance(event, dict)]
    else:
        chunks = [_text(output, body, piece, last=False) for piece in output.pieces()]
        last = _text(output, body, "", last=True)
    if usage := output.reported:
        last["amazon-bedrock-invocationMetrics"] = {
            "inputTokenCount": usage.input - usage.cached - usage.written,
            "outputTokenCount": usage.output,
            "cacheReadInputTokenCount": usage.cached,
            "cacheWriteInputTokenCount": usage.written,
        }
    return ({"chunk": {"bytes": base64.b64encode(encode(chunk)).decode()}} for chunk in [*chunks, last])


def _text(output: Output, body: Json, text: str, *, last: bool) -> Json:
    def reason(cut: str, finished: str) -> str | None:
        return (cut if output.truncated else finished) if last else None

    if "inputText" in body:
        return {"outputText": text, "completionReason": reason("LENGTH", "FINISH")}
    if "message" in body:
        return {"text": text, "finish_reason": reason("MAX_TOKENS", "COMPLETE")}
    if "meta." in output.model:
        return {"generation": text, "stop_reason": reason("length", "stop")}
    return {"outputs": [{"text": text, "stop_reason": reason("length", "stop")}]}
