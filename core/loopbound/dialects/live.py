"""The events of live sessions: OpenAI's Realtime and Live, and Gemini's Live."""

from typing import NamedTuple

from loopbound.dialects.gemini import gemini_reply
from loopbound.dialects.orders.reading import last_segment, number
from loopbound.dialects.responses import responses_reply
from loopbound.dialects.shapes import Json, obj, string, tokens
from loopbound.values.orders import Item
from loopbound.values.prompt import Reply, Tokens

_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")


class LiveEvent(NamedTuple):
    """What one event, in either direction, means for the bill."""

    asks: bool = False
    """The program asks for a turn."""
    begins: bool = False
    """The model is at work on a turn."""
    reply: Reply | None = None
    """A turn has ended, with this usage."""
    model: str = ""
    """The model of that turn, if it is not the session's."""
    seconds: float | None = None
    """How long a session that is billed by time has lasted."""
    heard: Item | None = None
    """What the transcription of the user's speech used. It lacks its model."""


def models_in(event: Json) -> tuple[str, str]:
    """The session's model and its transcriber, where the event names them."""
    session = obj(event.get("session") or event.get("setup"))
    transcription = obj(obj(obj(session.get("audio")).get("input")).get("transcription"))
    return last_segment(session.get("model")), string(transcription.get("model"))


def live_event(event: Json) -> LiveEvent:
    kind = string(event.get("type"))
    if kind == "response.event":  # a Live session has handed work to another model
        inner = obj(event.get("event"))
        response = obj(inner.get("response"))
        reply = responses_reply(response) if inner.get("type") in _RESPONSE_ENDS else None
        return LiveEvent(
            begins=inner.get("type") == "response.created", reply=reply, model=string(response.get("model"))
        )
    usage = obj(event.get("usage"))
    if kind in ("session.started", "session.usage.updated", "session.closed"):
        return LiveEvent(seconds=number(usage.get("seconds"), 0))
    if kind.endswith("input_audio_transcription.completed") and usage:
        return LiveEvent(heard=Item("", "second", number(usage.get("seconds"), 0), _realtime_tokens(usage)))
    if kind == "response.done":
        return LiveEvent(
            reply=Reply(_realtime_tokens(obj(obj(event.get("response")).get("usage"))) or Tokens(0, 0))
        )
    if kind:
        return LiveEvent(asks=kind == "response.create", begins=kind == "response.created")
    return _at_gemini(event)


def _realtime_tokens(usage: Json) -> Tokens | None:
    taken, given = obj(usage.get("input_token_details")), obj(usage.get("output_token_details"))
    cached = obj(taken.get("cached_tokens_details"))
    return tokens(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        taken.get("cached_tokens"),
        input_audio_tokens=taken.get("audio_tokens"),
        input_image_tokens=taken.get("image_tokens"),
        cache_audio_read_tokens=cached.get("audio_tokens"),
        cache_image_read_tokens=cached.get("image_tokens"),
        output_audio_tokens=given.get("audio_tokens"),
    )


def _at_gemini(event: Json) -> LiveEvent:
    if usage := obj(event.get("usageMetadata")):
        renamed = {name.replace("response", "candidates"): value for name, value in usage.items()}
        reply = gemini_reply({"candidates": [{"finishReason": "STOP"}], "usageMetadata": renamed})
        return LiveEvent(reply=Reply(reply.tokens or Tokens(0, 0)))
    said = obj(event.get("clientContent") or event.get("client_content"))
    asks = bool(said.get("turnComplete") or said.get("turn_complete"))
    return LiveEvent(asks, begins="toolCall" in event or "modelTurn" in obj(event.get("serverContent")))
