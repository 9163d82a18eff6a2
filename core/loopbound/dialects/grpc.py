"""Model calls over gRPC, at xAI and Google. Their messages are read here as JSON."""

import re
from collections.abc import Callable, Sequence

from loopbound.dialects.gemini import gemini_reply
from loopbound.dialects.openai_usage import usage_cost
from loopbound.dialects.orders import media
from loopbound.dialects.orders.endpoints import Endpoint, unpriced
from loopbound.dialects.shapes import Json, obj, objects, string, tokens, total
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


_GOOGLE = r"/google\.(cloud\.aiplatform|ai\.generativelanguage)\.\w+\.(Prediction|Generative)Service/"
_METHODS: tuple[tuple[str, ReadReply | Endpoint], ...] = (
    (r"/xai_api\.(Chat/(GetCompletion(Chunk)?|CompactContext)|Sample/\w+)", _at_xai),
    (r"/xai_api\.Image/GenerateImage", Endpoint("image", media.image, "/images/generations")),
    (r"/xai_api\.Video/(Generate|Extend)Video", Endpoint("video", media.video, "/videos/generations")),
    (r"/xai_api\.(BatchMgmt/AddBatchRequests|Chat/StartDeferredCompletion)", Endpoint("batch", unpriced, "")),
    (_GOOGLE + "(Stream)?GenerateContent", _at_google),
)


def method_at(name: str) -> ReadReply | Endpoint | None:
    """How to read a model call's reply, or what else the method sells. None if it is neither."""
    return next((found for method, found in _METHODS if re.fullmatch(method, name)), None)
