"""Model calls over gRPC, at xAI and Google. Their messages are read here as JSON."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from loopbound.dialects.base import ModelRequest
from loopbound.dialects.gemini import gemini_reply
from loopbound.dialects.openai_usage import usage_cost
from loopbound.dialects.orders.endpoints import Endpoint, unpriced
from loopbound.dialects.orders.request import order_at
from loopbound.dialects.paths import dialect_for
from loopbound.dialects.shapes import Json, dump, obj, objects, string, tokens, total
from loopbound.values.prompt import AskedCall, Reply

ReadReply = Callable[[Sequence[Json]], Reply]
"""Takes a reply's one message, or all those of its stream."""


def _at_xai(messages: Sequence[Json]) -> Reply:
    outputs = [output for each in messages for output in objects(each.get("outputs"))]
    said = [obj(output.get("message") or output.get("delta")) for output in outputs]
    functions = [obj(call.get("function")) for each in said for call in objects(each.get("toolCalls"))]
    usage = next((obj(each["usage"]) for each in reversed(messages) if each.get("usage")), {})
    ticks = string(usage.get("costInUsdTicks"))  # JSON has a 64-bit number as text
    output = total(usage.get("completionTokens"), usage.get("reasoningTokens"))
    return Reply(
        tokens(usage.get("promptTokens"), output, usage.get("cachedPromptTextTokens")),
        usd=usage_cost({"cost_in_usd_ticks": int(ticks)}) if ticks.isdecimal() else None,
        text="".join(string(each.get("content")) for each in said),
        calls=tuple(AskedCall(string(each.get("name")), each.get("arguments")) for each in functions),
    )


def _at_google(messages: Sequence[Json]) -> Reply:
    replies = [gemini_reply(each) for each in messages]
    reply = replies[-1] if replies else Reply()
    reply.text = "".join(each.text for each in replies)
    reply.calls = tuple(call for each in replies for call in each.calls)
    return reply


def _as_over_http(host: str, path: str, request: Json) -> ModelRequest | None:
    """It is read as a signed request is, since a message cannot be edited."""
    body, path = dump(request), path.format(string(request.get("endpoint") or request.get("model")))
    dialect = dialect_for(path, host, body)
    return dialect(body, host, path, True) if dialect else None


def _unpriced(name: str, request: Json) -> ModelRequest | None:
    return order_at(Endpoint(name, unpriced, ""), True, b"", "", "", True)


class Method(NamedTuple):
    """One that may cost money. Only one of its fields is given."""

    read_reply: ReadReply | None = None
    """For a model's turn, which is charged afterwards."""
    read_request: Callable[[Json], ModelRequest | None] | None = None
    """For an embedding or an order, which is held for what it asks."""


def _like(host: str, path: str) -> Method:
    """The same request at the provider's HTTP API. `{}` in the path is the resource that it names."""
    return Method(read_request=partial(_as_over_http, host, path))


def _sells(name: str) -> Method:
    return Method(read_request=partial(_unpriced, name))


_XAI, _VERTEX, _GEMINI = "api.x.ai", "aiplatform.googleapis.com", "generativelanguage.googleapis.com"
_AT_VERTEX, _AT_GEMINI = r"/google\.cloud\.aiplatform\.\w+\.", r"/google\.ai\.generativelanguage\.\w+\."
_AT_GOOGLE = rf"({_AT_VERTEX}|{_AT_GEMINI})"
_MODELS = _AT_GOOGLE + "(Prediction|Generative|Text|Discuss)Service/"
# The first match wins. None is free.
_METHODS: tuple[tuple[str, Method | None], ...] = (
    (r"/xai_api\.(Chat/(GetCompletion(Chunk)?|CompactContext)|Sample/\w+)", Method(_at_xai)),
    (r"/xai_api\.Image/GenerateImage", _like(_XAI, "/v1/images/generations")),
    (r"/xai_api\.Video/(Generate|Extend)Video", _like(_XAI, "/v1/videos/generations")),
    (r"/xai_api\.(BatchMgmt/AddBatchRequests|Chat/StartDeferredCompletion)", _sells("batch")),
    (r"/xai_api\.(Auth|Collections|Files|Models|Tokenize)/\w+", None),
    (r"/xai_api\.(BatchMgmt/(Get|List|Cancel|Create)|\w+/(Get|Delete)(Deferred|Stored))\w+", None),
    (_MODELS + "(Stream)?GenerateContent", Method(_at_google)),
    (_MODELS + r"Count\w+", None),
    (_AT_VERTEX + "PredictionService/Predict", _like(_VERTEX, "/v1/{}:predict")),
    (_AT_VERTEX + "PredictionService/EmbedContent", _like(_VERTEX, "/v1/{}:embedContent")),
    (_AT_GEMINI + "PredictionService/Predict", _like(_GEMINI, "/v1beta/{}:predict")),
    (_AT_GEMINI + "PredictionService/PredictLongRunning", _like(_GEMINI, "/v1beta/{}:predictLongRunning")),
    (_AT_GEMINI + "GenerativeService/(Batch)?EmbedContents?", _like(_GEMINI, "/v1beta/{}:embedContent")),
    (_AT_GOOGLE + r"\w+/CreateCachedContent", _sells("cached content")),
    (_AT_GOOGLE + r"\w+/Create(TunedModel|TuningJob)", _sells("fine-tuning")),
    (_AT_GOOGLE + r"\w+/CreateBatchPredictionJob", _sells("batch")),
    (_AT_GOOGLE + r"ReasoningEngineExecutionService/\w*Query\w+", _sells("agent run")),
)
_SELLS_ONLY_MODELS = rf"(/xai_api\.\w+/|{_MODELS})\w+"


def method_at(name: str) -> Method | None:
    """None if it is free, or no provider's. A provider's method that is not listed is taken to be paid."""
    for method, found in _METHODS:
        if re.fullmatch(method, name):
            return found
    return _sells(name.rpartition(".")[2]) if re.fullmatch(_SELLS_ONLY_MODELS, name) else None
