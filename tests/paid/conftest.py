import anthropic
import openai
import pytest
from google import genai

from loopbound import stores
from loopbound.dialects import unknown
from loopbound.orders import jobs
from loopbound.stores.memory_store import MemoryStore
from tests.wire.sdks import TLS


@pytest.fixture(autouse=True)
def _fresh_memory(monkeypatch):
    """Each provider numbers its jobs from 1, and may get the port of an earlier one."""
    monkeypatch.setattr(stores, "_LEDGERS", {"memory": MemoryStore()})
    yield
    jobs.ordered_here.clear()
    unknown._is_model_server.clear()


@pytest.fixture
def gpt(provider):
    with openai.OpenAI(max_retries=0, http_client=openai.DefaultHttpxClient(verify=TLS)) as client:
        yield client


@pytest.fixture
def claude(provider):
    with anthropic.Anthropic(max_retries=0, http_client=anthropic.DefaultHttpxClient(verify=TLS)) as client:
        yield client


@pytest.fixture
def google(provider):
    def client(**options):
        tls = {"client_args": {"verify": TLS}, "async_client_args": {"verify": TLS, "ssl": TLS}}
        return genai.Client(api_key="unused", http_options={"base_url": provider.url} | tls, **options)

    return client
