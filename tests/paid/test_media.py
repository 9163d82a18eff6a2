"""Pictures, speech, transcription and video are held when they are ordered."""

import io
import wave
from decimal import Decimal

import httpx
import pytest

from loopbound import Budget, Price


def film(client, prompt="A cat", model="veo-3.1-generate-001", **config):
    return client.models.generate_videos(model=model, source={"prompt": prompt}, config=config)


@pytest.mark.parametrize(
    ("config", "each"),
    [({}, "3.20"), ({"duration_seconds": 4, "number_of_videos": 2, "resolution": "4k"}, "4.80")],
)
def test_a_loop_that_orders_video_stops_before_the_clip_that_does_not_fit(provider, google, config, each):
    client = google(vertexai=True)

    outcome = Budget(usd=10).run(lambda: [film(client, f"Scene {n}", **config) for n in range(20)])

    assert provider.bill.usd == outcome.usage.usd == 10 // Decimal(each) * Decimal(each)
    assert (outcome.stop.bound, outcome.hard) == ("usd", True)


def test_polling_a_video_is_free_and_a_failed_one_gives_its_money_back(provider, google):
    client = google(vertexai=True)

    def work():
        for prompt in ["An unsafe cat"] * 3 + ["A cat"]:
            operation = client.operations.get(film(client, prompt))
            assert client.operations.get(operation).done

    outcome = Budget(usd=4).run(work)

    assert outcome.status == "complete"
    assert provider.bill.usd == outcome.usage.usd == Decimal("3.20")
    assert (outcome.usage.model_calls, outcome.usage.estimated) == (4, False)


def test_speech_is_bounded_by_its_characters(provider, gpt):
    def speak():
        with gpt.audio.speech.with_streaming_response.create(
            model="tts-1-hd", voice="alloy", input="å" * 1000
        ) as sound:
            assert sound.read().startswith(b"ID3")

    outcome = Budget(usd=0.10).run(lambda: [speak() for _ in range(10)])

    assert provider.bill.usd == outcome.usage.usd == Decimal("0.09")
    assert (outcome.stop.bound, outcome.hard, outcome.usage.estimated) == ("usd", True, False)


def recording(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return file.getvalue()


@pytest.mark.parametrize(
    ("audio", "is_hard"), [(recording(10), True), (bytes(320_000), False)], ids=["wav", "other"]
)
def test_transcription_is_charged_its_seconds(provider, gpt, audio, is_hard):
    def transcribe():
        return gpt.audio.transcriptions.create(model="whisper-1", file=("talk", audio))

    outcome = Budget(usd=0.01).run(lambda: [transcribe() for _ in range(20)])

    assert 0 < provider.bill.usd == outcome.usage.usd <= Decimal("0.01")
    assert (outcome.stop.bound, outcome.hard) == ("usd", is_hard)


def test_pictures_that_are_billed_by_tokens_are_held_by_size_and_charged_their_usage(provider, gpt):
    def draw():
        return gpt.images.generate(
            model="gpt-image-2.6-flare", prompt="A cat", n=2, quality="high", size="1024x1024"
        )

    outcome = Budget(usd=1).run(lambda: [draw() for _ in range(10)])

    assert Decimal("0.8") < provider.bill.usd == outcome.usage.usd <= 1
    assert (outcome.stop.bound, outcome.hard, outcome.usage.tokens) == ("usd", False, provider.bill.tokens)


def test_a_model_with_no_price_is_refused_with_the_line_that_gives_it_one(provider, google):
    client = google(vertexai=True)

    def work():
        return [film(client, model="veo-9-generate-001", duration_seconds=5) for _ in range(5)]

    refused = Budget(usd=10).run(work)
    assert (refused.stop.bound, provider.other_requests) == ("unpriced", [])
    assert "Budget(prices={'veo-9-generate-001': Price(second=...)})" in refused.stop.detail

    for price in Price(second=0.6), Price(request=3), "veo-3.1-generate-001":
        provider.reset()
        Budget(usd=7 if isinstance(price, Price) else 5, prices={"veo-9-generate-001": price}).run(work)
        assert len(provider.other_requests) == 2


GEMINI = "https://generativelanguage.googleapis.com/v1beta/models"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
OTHERS = {
    "https://api.x.ai/v1/images/generations": (
        {"model": "grok-imagine-image", "n": 4},
        {"data": [{}] * 3},
        "0.06",
    ),
    "https://api.x.ai/v1/videos/generations": (
        {"model": "grok-imagine-video", "duration": 10, "resolution": "720p"},
        {"request_id": "v1"},
        "0.70",
    ),
    "https://api.openai.com/v1/videos": ({"prompt": "A cat", "seconds": "8"}, {"id": "video_1"}, "0.80"),
    "https://api.openai.com/v1/containers": ({"name": "Box"}, {"id": "cntr_1"}, "0.03"),
    "https://api.elevenlabs.io/v1/text-to-speech/v7/stream": ({"text": "x" * 1000}, {}, "0.08"),
    "https://api.cohere.com/v2/rerank": (
        {"model": "rerank-v3.5", "query": "cat", "documents": ["dog"] * 250},
        {"meta": {"billed_units": {"search_units": 3}}},
        "0.006",
    ),
    "https://api.mistral.ai/v1/ocr": (
        {"model": "mistral-ocr-latest"},
        {"usage_info": {"pages_processed": 5}},
        "0.02",
    ),
    f"{BEDROCK}/stability.sd3-5-large-v1:0/invoke": ({"prompt": "A cat"}, {"images": ["AAAA"]}, "0.08"),
    f"{GEMINI}/veo-3.1-fast-generate-preview:predictLongRunning": ({}, {"name": "operations/a"}, "0.80"),
    "https://generativelanguage.googleapis.com/v1beta/cachedContents": (
        {"model": "models/gemini-2.5-flash", "contents": []},
        {"usageMetadata": {"totalTokenCount": 100_000}},
        "0.03",
    ),
}


@pytest.mark.parametrize("url", OTHERS)
def test_other_vendors_media_has_a_price(url):
    body, reply, usd = OTHERS[url]
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))

    outcome = Budget(usd=1).run(lambda: client.post(url, json=body).json())

    assert (outcome.value, outcome.usage.usd, outcome.usage.model_calls) == (reply, Decimal(usd), 1)


@pytest.mark.parametrize(
    ("url", "headers", "usd"),
    [
        ("http://proxy.test/v1/images/generations", {"x-litellm-response-cost": "0.25"}, "0.25"),
        (f"{BEDROCK}/ai21.j2/invoke", {"x-amzn-bedrock-input-token-count": "1000"}, "0.002"),
    ],
)
def test_what_the_headers_state_is_charged(url, headers, usd):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, headers=headers)))
    budget = Budget(usd=1, prices={"ai21.j2": Price(input=2, output=2)})

    outcome = budget.run(lambda: client.post(url, json={"prompt": "A cat"}))

    assert (outcome.usage.usd, outcome.usage.estimated) == (Decimal(usd), False)


@pytest.mark.parametrize("fields", [{}, {"input": 1}, {"request": 1, "cache_read": 1}])
def test_a_price_must_be_whole(fields):
    with pytest.raises(ValueError, match="both input and output"):
        Price(**fields)
