"""Images, speech, transcription, video and reranking: what a request orders, and what its reply reports."""

import io
import math
import re
import wave
from contextlib import suppress
from functools import partial

from loopbound.dialects.bedrock import bedrock_model
from loopbound.dialects.gemini import model_in
from loopbound.dialects.openai_usage import usage_cost, usage_tokens
from loopbound.dialects.orders.reading import Asked, Hear, last_segment, number
from loopbound.dialects.shapes import Json, count, obj, objects, string, tokens
from loopbound.values.orders import Item, News, Order
from loopbound.values.prompt import Tokens

Read = tuple[Order, Hear | None]

# These size the holds of what is billed by tokens that no request states. They are generous, but no bounds.
_IMAGE_TOKENS = {"low": 500, "medium": 2_000, "xhigh": 16_000, "max": 32_000}
_OTHER_IMAGE_TOKENS = 8_000
_TOKENS_OF_AN_UPLOADED_IMAGE = 7_000
_SPOKEN_TOKENS_PER_CHARACTER = 2
_HEARD_TOKENS_PER_SECOND, _WRITTEN_TOKENS_PER_SECOND = 20, 5
_AUDIO_BYTES_PER_SECOND = 4_000
_PAGES = 100

_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})")
_DOCUMENTS_PER_SEARCH = 100
_LONG_DOCUMENT = 500
"""Cohere counts a document that has more tokens than this, with the query, as several."""


def _used(record: Json) -> Tokens | None:
    usage = obj(record.get("usage") or record.get("usageMetadata"))
    return (
        usage_tokens(usage, "input_tokens", "output_tokens")
        or usage_tokens(usage, "prompt_tokens", "completion_tokens")
        or tokens(usage.get("total_tokens") or usage.get("totalTokenCount"), 0)
    )


def hear_usage(item: Item, record: Json, news: News, made: object = None) -> None:
    """Note the usage of one item. `made` is how many units the reply says there were."""
    used = _used(record)
    news.usd = usage_cost(obj(record.get("usage"))) or news.usd
    if used or made is not None:
        news.items = [item._replace(number=number(made, item.number), tokens=used)]


def by_usage(asked: Asked) -> Read:
    """A request that is billed by the tokens which its reply reports."""
    in_path = bedrock_model(asked.path) or model_in(asked.path)
    model = asked.text("model").removeprefix("models/") or in_path or asked.name
    item = Item(model, None, tokens=Tokens(len(asked.body), count(asked.data.get("max_tokens")) or 0))
    return Order([item], f"loopbound cannot cap its API ({asked.name})"), partial(hear_usage, item)


def image(asked: Asked) -> Read:
    data = asked.data
    images, size = number(data.get("n"), 1), _SIZE.fullmatch(asked.text("size"))
    squares = max(1, int(size[1]) * int(size[2]) / 2**20) if size else 1.5
    drawn = math.ceil(images * squares * _IMAGE_TOKENS.get(asked.text("quality"), _OTHER_IMAGE_TOKENS))
    shown = 0 if asked.path.endswith("generations") else _TOKENS_OF_AN_UPLOADED_IMAGE
    guess = Tokens(len(asked.text("prompt").encode()) + shown, drawn, extra=(("output_image_tokens", drawn),))
    item = Item(_model(asked), "image", images, guess, _resolution(asked))

    def hear(record: Json, news: News) -> None:
        hear_usage(item, record, news, len(record["data"]) if isinstance(record.get("data"), list) else None)
        if news.items and (used := news.items[0].tokens) and "output_image_tokens" not in dict(used.extra):
            used = used._replace(extra=(*used.extra, ("output_image_tokens", used.output)))
            news.items = [news.items[0]._replace(tokens=used)]

    return Order([item]), hear


def _resolution(asked: Asked) -> str:
    """Over gRPC, "720p" is VIDEO_RESOLUTION_720P."""
    return asked.text("resolution").lower().rpartition("_")[2]


def _model(asked: Asked) -> str:
    """Azure names a deployment in the path, in place of a model."""
    deployment = asked.path.partition("/deployments/")[2].partition("/")[0]
    return asked.text("model", "model_id") or deployment or asked.name


def prediction(asked: Asked) -> Read:
    """Google's image models. Imagen makes four pictures unless it is told otherwise."""
    each = number(obj(asked.data.get("parameters")).get("sampleCount"), 4)
    item = Item(model_in(asked.path), "image", each * max(len(objects(asked.data.get("instances"))), 1))

    def hear(record: Json, news: News) -> None:
        made = [each for each in objects(record.get("predictions")) if "raiFilteredReason" not in each]
        hear_usage(item, record, news, len(made) if "predictions" in record else None)

    return Order([item]), hear


def on_bedrock(asked: Asked) -> Read:
    """InvokeModel for a family that has no dialect."""
    model = bedrock_model(asked.path)
    if "rerank" in model:
        return rerank(asked._replace(data=asked.data | {"model": model}))
    if not re.search("image|canvas|stability", model):
        return by_usage(asked)
    images = number(obj(asked.data.get("imageGenerationConfig")).get("numberOfImages"), 1)
    return Order([Item(model, "image", images)]), None


def speech(asked: Asked) -> Read:
    characters = len(asked.text("input", "text"))
    spoken = characters * _SPOKEN_TOKENS_PER_CHARACTER / (number(asked.data.get("speed"), 1) or 1)
    model = _model(asked)
    if model == asked.name and "/text-to-speech/" in asked.path:
        model = "eleven_multilingual_v2"  # ElevenLabs' default
    item = Item(model, "character", characters, Tokens(characters, math.ceil(spoken)))
    return Order([item]), partial(hear_usage, item) if asked.text("stream_format") == "sse" else None


def transcription(asked: Asked) -> Read:
    audio = asked.data.get("file")
    audio = audio if isinstance(audio, bytes) else b""
    seconds, unbounded = (
        len(audio) / _AUDIO_BYTES_PER_SECOND,
        "the length of its audio is known only afterwards",
    )
    known = None
    with (
        suppress(wave.Error, EOFError, RuntimeError, ZeroDivisionError),
        wave.open(io.BytesIO(audio)) as sound,
    ):
        most_frames = len(audio) // (sound.getnchannels() * sound.getsampwidth())  # a header may overstate
        known = min(sound.getnframes() or most_frames, most_frames) / sound.getframerate()
    whole = math.ceil(seconds if known is None else known)
    guess = Tokens(whole * _HEARD_TOKENS_PER_SECOND, whole * _WRITTEN_TOKENS_PER_SECOND)
    item = Item(_model(asked), "second", whole, guess._replace(extra=(("input_audio_tokens", guess.input),)))

    def hear(record: Json, news: News) -> None:
        usage = obj(record.get("usage"))
        usage["input_tokens_details"] = usage.get("input_token_details")  # this API's own spelling
        heard = usage.get("seconds") or usage.get("prompt_audio_seconds") or record.get("duration")
        hear_usage(item, record, news, heard)

    return Order([item], unbounded if known is None else None), hear


def ocr(asked: Asked) -> Read:
    pages = asked.data.get("pages")
    is_known = isinstance(pages, list) or "image_url" in obj(asked.data.get("document"))
    item = Item(_model(asked), "image", len(pages) if isinstance(pages, list) else 1 if is_known else _PAGES)
    if any(name.endswith("annotation_format") and value for name, value in asked.data.items()):
        item = item._replace(variant="annotated")

    def hear(record: Json, news: News) -> None:
        hear_usage(item, record, news, obj(record.get("usage_info")).get("pages_processed"))

    return Order([item], None if is_known else "the length of its document is known only afterwards"), hear


def rerank(asked: Asked) -> Read:
    given, query = asked.data.get("documents"), len(asked.text("query").encode())
    sizes = [query + len(str(each).encode()) for each in (given if isinstance(given, list) else [])]
    documents = sum(math.ceil(size / _LONG_DOCUMENT) for size in sizes)
    searches = max(1, math.ceil(documents / _DOCUMENTS_PER_SEARCH))
    item = Item(_model(asked), "request", searches, Tokens(sum(sizes), 0), dearer=())

    def hear(record: Json, news: News) -> None:
        billed = obj(obj(record.get("meta")).get("billed_units"))
        usage = record.get("usage") or {"total_tokens": billed.get("input_tokens")}
        hear_usage(item._replace(dearer=None), {"usage": usage}, news, billed.get("search_units"))

    return Order([item]), hear


def veo(asked: Asked) -> Read:
    options = obj(asked.data.get("parameters"))
    clips = max(int(number(options.get("sampleCount"), 1)), 1)
    seconds = clips * number(options.get("durationSeconds"), 8)
    item = Item(model_in(asked.path), "second", seconds, variant=string(options.get("resolution")).lower())
    return Order([item], is_job=True, pieces=clips), hear_operation


def hear_operation(record: Json, news: News) -> None:
    news.job = last_segment(record.get("name"))
    if record.get("done"):
        response = obj(record.get("response"))
        response = obj(response.get("generateVideoResponse")) or response
        videos = response.get("videos") or response.get("generatedSamples")
        has_failed = record.get("error") or response.get("raiMediaFilteredCount")
        news.state, news.delivered = "ended", len(objects(videos)) if videos or has_failed else None


def video(asked: Asked) -> Read:
    """OpenAI's form, and xAI's. A clip that states no length is held at the longest."""
    data = asked.data
    is_sora = asked.path.endswith("/videos")
    seconds = number(data.get("seconds") or data.get("duration"), 4 if is_sora else 15)
    model = asked.text("model") or ("sora-2" if is_sora else asked.name)
    item = Item(model, "second", seconds, variant=asked.text("size") or _resolution(asked))
    return Order([item], is_job=True), hear_video


def hear_video(record: Json, news: News) -> None:
    news.job = string(record.get("id") or record.get("request_id"))
    if (status := record.get("status")) in ("completed", "done", "failed"):
        news.state, news.delivered = "ended", int(status != "failed")
        news.usd = usage_cost(obj(record.get("usage")))
