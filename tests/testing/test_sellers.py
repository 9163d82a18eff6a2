"""The scripted provider's bill for media, batches and hosted sessions, with no budget."""

from decimal import Decimal

import anthropic
import openai
from google import genai

from loopbound.testing import Reply, verbose


def test_media_is_billed_at_list_prices(provider):
    client = openai.OpenAI()
    google = genai.Client(vertexai=True, api_key="unused", http_options={"base_url": provider.url})

    client.audio.speech.create(model="tts-1", voice="alloy", input="x" * 1000)
    assert provider.bill.usd == Decimal("0.015")
    client.audio.transcriptions.create(model="whisper-1", file=("a.wav", bytes(32_000 * 50)))
    assert provider.bill.usd == Decimal("0.02")
    for prompt in "A cat", "An unsafe cat":
        google.models.generate_videos(model="veo-3.1-generate-001", source={"prompt": prompt})
    assert provider.bill.usd == Decimal("3.22")


def test_a_batch_is_answered_by_the_script_at_half_price(provider):
    provider.script = Reply("Yes.", input_tokens=1000, output_tokens=1000)
    batches = anthropic.Anthropic().messages.batches
    ask = {
        "model": "claude-sonnet-4-6",
        "max_tokens": 2000,
        "messages": [{"role": "user", "content": "Well?"}],
    }

    batch = batches.create(requests=[{"custom_id": name, "params": ask} for name in "ab"])

    assert [each.result.message.content[0].text for each in batches.results(batch.id)] == ["Yes."] * 2
    assert (provider.bill.calls, provider.bill.usd) == (2, Decimal("0.018"))


def test_a_hosted_session_stops_after_the_call_that_reaches_its_ceiling(provider):
    provider.script = verbose(1000)  # a little over a cent a call
    sessions = openai.OpenAI().beta.agents.sessions

    session = sessions.create(agent={"model": "gpt-4o"}, input="Go.", spend_control={"limit": 5})

    assert (session.status, provider.bill.calls) == ("in_progress", 5)
    session = sessions.retrieve(session.id)
    assert (session.status, session.spend_control.consumed) == ("budget_reached", 5)
