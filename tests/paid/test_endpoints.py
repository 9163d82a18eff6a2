"""At a provider's host, a POST is paid unless it is known to be free."""

import contextlib

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai

import loopbound
from loopbound import Budget, Price
from tests.paid import sdk_endpoints

pytestmark = pytest.mark.filterwarnings("ignore:deprecated", "ignore:Triggers usage")

SAY = [{"type": "user.message", "content": [{"type": "text", "text": "Go."}]}]
RTC = {"type": "webrtc", "sdp": "v=0"}
FILM = {"model": "MiniMax-Hailuo-02", "prompt": "A cat"}
AWS_AGENTS = "https://bedrock-agent-runtime.us-east-1.amazonaws.com"


class Vendors:
    """The real SDKs, at their own hosts, with a mock in place of the network."""

    def __init__(self):
        self.sent = []
        self.gpt = openai.OpenAI(api_key="unused", max_retries=0, http_client=self.mock(httpx2))
        self.claude = anthropic.Anthropic(api_key="unused", max_retries=0, http_client=self.mock(httpx2))
        self.google = genai.Client(api_key="unused", http_options={"httpx_client": self.mock(httpx)})
        self.http = self.mock(httpx)

    def mock(self, lib):
        def answer(request):
            self.sent.append(request)
            return lib.Response(200, json={"id": "x", "data": []})

        return lib.Client(transport=lib.MockTransport(answer))

    def count(self, start):
        """How many requests leave."""
        self.sent.clear()
        with contextlib.suppress(Exception):
            start(self)
        return len(self.sent)


@pytest.fixture(scope="module")
def vendors():
    return Vendors()


PAID = [
    ("agent run", lambda v: v.gpt.beta.agents.automations.invocations.create("auto_1")),
    ("agent run", lambda v: v.claude.beta.deployments.run("depl_1")),
    ("agent run", lambda v: v.google.triggers.run("t1")),
    ("agent schedule", lambda v: v.claude.beta.deployments.unpause("depl_1")),
    ("agent session", lambda v: v.claude.beta.sessions.events.send("sesn_1", events=SAY)),
    ("voice call", lambda v: v.gpt.live.create(session={"model": "gpt-live-1"}, transport=RTC)),
    ("voice call", lambda v: v.gpt.realtime.calls.accept("rtc_1", type="realtime")),
    ("fine-tuning", lambda v: v.gpt.fine_tuning.jobs.create(model="gpt-4o", training_file="file-1")),
    ("/v1/holograms/*/render", lambda v: v.http.post("https://eu.api.openai.com/v1/holograms/holo_7/render")),
    ("/v1/video_generation", lambda v: v.http.post("https://api.minimax.io/v1/video_generation", json=FILM)),
    ("/api/paas/v4/web_search", lambda v: v.http.post("https://api.z.ai/api/paas/v4/web_search", json={})),
    ("/api/alpha/films", lambda v: v.http.post("https://openrouter.ai/api/alpha/films", json=FILM)),
    (
        "/hf-inference/models/a/b",
        lambda v: v.http.post("https://router.huggingface.co/hf-inference/models/a/b"),
    ),
    ("agent run", lambda v: v.http.post(f"{AWS_AGENTS}/agents/s1", json={"foundationModel": "nova"})),
    ("agent run", lambda v: v.http.post(f"{AWS_AGENTS}/flows/f1/aliases/a1", json={"inputs": []})),
    (
        "agent run",
        lambda v: v.http.post("https://bedrock-agentcore.us-east-1.amazonaws.com/runtimes/r/invocations"),
    ),
    ("rerank", lambda v: v.http.post(f"{AWS_AGENTS}/rerank", json={"queries": []})),
]


@pytest.mark.parametrize(("name", "start"), PAID)
def test_paid_work_with_no_price(vendors, name, start):
    def leaving(budget, times=1):
        outcome = budget.run(lambda: [counts.append(vendors.count(start)) for _ in range(times)])
        left, counts[:] = sum(counts), []
        return left, outcome

    counts = []
    left, outcome = leaving(Budget())
    assert (left, outcome.usage.model_calls, outcome.hard) == (1, 1, False)

    assert leaving(Budget(model_calls=0))[0] == 0

    left, outcome = leaving(Budget(usd=1))
    assert (left, outcome.stop.bound) == (0, "unpriced")
    assert f"Budget(prices={{{name!r}: Price(request=...)}})" in outcome.stop.detail

    left, outcome = leaving(Budget(usd=1, prices={name: Price(request=0.4)}), times=3)
    assert (left, float(outcome.usage.usd), outcome.stop.bound) == (2, 0.8, "usd")


@pytest.fixture
def strict():
    loopbound.set_strict()
    yield
    loopbound.set_strict(False)


def test_strict_mode_lets_none_of_it_out_of_a_run(vendors, strict):
    assert [vendors.count(start) for _, start in PAID] == [0] * len(PAID)


FREE = [
    lambda v: v.gpt.models.list(),
    lambda v: v.gpt.files.create(file=("a.txt", b"Hello"), purpose="user_data"),
    lambda v: v.gpt.batches.retrieve("batch_1"),
    lambda v: v.gpt.batches.cancel("batch_1"),
    lambda v: v.gpt.conversations.create(items=[]),
    lambda v: v.gpt.vector_stores.files.create("vs_1", file_id="file-1"),
    lambda v: v.gpt.moderations.create(model="omni-moderation-latest", input="Hello"),
    lambda v: v.gpt.beta.agents.sessions.update("sess_1", metadata={"a": "b"}),
    lambda v: v.gpt.realtime.calls.hangup("rtc_1"),
    lambda v: v.claude.messages.count_tokens(model="claude-sonnet-4-6", messages=[]),
    lambda v: v.claude.beta.agents.create(model="claude-sonnet-4-6", name="Porter"),
    lambda v: v.claude.beta.deployments.create(
        agent="a", environment_id="e", initial_events=SAY, name="Once"
    ),
    lambda v: v.google.models.count_tokens(model="gemini-3.5-flash", contents="Hello"),
    lambda v: v.http.post("https://api.openai.com/v1/traces/ingest", json={"data": [{"model": "gpt-5"}]}),
    lambda v: v.http.post("https://api.anthropic.com/api/event_logging/batch", json={}),
    lambda v: v.http.post("https://aiplatform.googleapis.com/v1/reasoningEngines/1/sessions/2:appendEvent"),
    lambda v: v.http.post("https://shop.example/v1/sessions", json={"user": "Ann"}),
    lambda v: v.http.post("https://shop.example/products/7/images/variations", json={"colour": "red"}),
    lambda v: v.http.post("https://sms.example/messages/batches", json={"to": ["Ann"], "text": "Hello"}),
    lambda v: v.http.post("https://search.example/v1/rerank", json={"ids": [1, 2]}),
    lambda v: v.http.post("https://api.moonshot.ai/v1/tokenizers/estimate-token-count", json=FILM),
    lambda v: v.gpt.beta.agents.update("agent_1", model="gpt-5"),
]


def test_what_is_free_goes_even_with_nothing_left_and_in_strict_mode(vendors, strict):
    outcome = Budget(model_calls=0, usd=0).run(lambda: [vendors.count(start) for start in FREE])

    assert (outcome.value, outcome.hard, outcome.warnings) == ([1] * len(FREE), True, ())


def test_the_check_of_the_sdks_finds_a_new_word_where_the_table_has_an_id():
    assert sdk_endpoints.is_known("/agents/ID")
    assert not sdk_endpoints.is_known("/agents/swarms")
