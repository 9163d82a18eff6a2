import openai
import pytest


@pytest.fixture
def client(provider):
    with openai.OpenAI() as client:
        yield client


@pytest.fixture
def aclient(provider):
    return openai.AsyncOpenAI()
