"""loopbound beside other libraries that patch or replace the HTTP client."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from google import genai

from loopbound import Budget
from loopbound.testing import never_finishes
from tests.core.neighbours import LIMIT, TRIES

BOTH = {"replies": LIMIT, "counted": LIMIT, "seen": LIMIT}
ONLY_LOOPBOUND = {"replies": LIMIT, "counted": LIMIT, "seen": 0}
ONLY_NEIGHBOUR = {"replies": TRIES, "counted": None, "seen": TRIES}


def check(provider, neighbour, steps, expected):
    """Play the steps, and compare every kind of client at each agent's step, and the provider's bill."""
    command = [sys.executable, "-m", "tests.core.neighbours", neighbour, *steps.split()]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    agents = [json.loads(line) for line in result.stdout.splitlines()]
    assert agents == [[each] * len(agents[0]) for each in expected]
    mocked = sum(each["seen"] for each in expected) if neighbour == "respx" else 0
    assert provider.bill.calls == (sum(each["replies"] for each in expected) - mocked) * len(agents[0])


@pytest.mark.parametrize("neighbour", ["opentelemetry", "respx", "spy"])
@pytest.mark.parametrize("order", ["start patch", "patch start"], ids=["theirs first", "ours first"])
def test_both_do_their_job_and_either_can_leave_and_come_back(provider, neighbour, order):
    steps = f"{order} bounded stop bounded start bounded unpatch unbounded bounded"
    check(provider, neighbour, steps, [BOTH, ONLY_LOOPBOUND, BOTH, ONLY_NEIGHBOUR, BOTH])


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("made", ["before the run", "in the run"])
def test_geminis_async_client_is_bounded_on_aiohttp(provider, made, stream):
    provider.script = never_finishes()

    def connect():
        return genai.Client(api_key="unused", http_options={"base_url": provider.url}).aio

    async def ask(client):
        question = {"model": "gemini-2.5-flash", "contents": "Carry on."}
        if not stream:
            return await client.models.generate_content(**question)
        return [chunk async for chunk in await client.models.generate_content_stream(**question)]

    async def agent(client):
        async with client:
            for _ in range(TRIES):
                await ask(client)

    async def main():
        async with connect() as early:
            await ask(early)
            budget = Budget(model_calls=LIMIT, repeats=None)
            outcome = await budget.arun(lambda: agent(early if made == "before the run" else connect()))
        async with connect() as late:
            await ask(late)
        return outcome

    outcome = asyncio.run(main())

    assert outcome.stop.bound == "model_calls"
    assert outcome.usage.model_calls == LIMIT
    # httpx sends a `Connection` header and aiohttp does not.
    on_httpx = ["connection" in request.headers for request in provider.requests]
    assert on_httpx == [False] * (LIMIT + 2)
