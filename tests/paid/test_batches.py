"""A batch is held for all its requests when it is ordered, and settled when its results are read."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import anthropic
import httpx
import pytest

from loopbound import Budget, Price, open_store
from loopbound.testing import Reply, verbose

QUESTIONS = [{"role": "user", "content": f"Write report {n}."} for n in range(5)]


class AtAnthropic:
    def __init__(self, client):
        self.batches = client.messages.batches

    def order(self):
        asks = [{"model": "claude-sonnet-4-6", "max_tokens": 4000, "messages": [each]} for each in QUESTIONS]
        return self.batches.create(
            requests=[{"custom_id": f"r{n}", "params": ask} for n, ask in enumerate(asks)]
        ).id

    def read(self, name):
        return len(list(self.batches.results(name)))


class AtOpenAI:
    def __init__(self, client):
        self.client = client

    def upload(self, cap=4000):
        asks = [{"model": "gpt-4o", "max_tokens": cap, "messages": [each]} for each in QUESTIONS]
        lines = [
            {"custom_id": f"r{n}", "url": "/v1/chat/completions", "body": ask} for n, ask in enumerate(asks)
        ]
        return self.client.files.create(
            file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch"
        ).id

    def order(self, file=None):
        options = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return self.client.batches.create(input_file_id=file or self.upload(), **options).id

    def read(self, name):
        return len(
            self.client.files.content(self.client.batches.retrieve(name).output_file_id).text.splitlines()
        )


class AtGemini:
    def __init__(self, client):
        self.client = client

    def order(self):
        asks = [{"contents": each["content"], "config": {"max_output_tokens": 4000}} for each in QUESTIONS]
        return self.client.batches.create(model="gemini-3.5-flash", src=asks).name

    def read(self, name):
        return len(self.client.batches.get(name=name).dest.inlined_responses)


@pytest.fixture(params=["claude", "gpt", "google"])
def vendor(request):
    client = request.getfixturevalue(request.param)
    if request.param == "google":
        return AtGemini(client())
    return AtAnthropic(client) if request.param == "claude" else AtOpenAI(client)


def test_a_loop_that_orders_batches_stops_before_the_one_that_does_not_fit(provider, vendor):
    provider.script = verbose()

    outcome = Budget(usd=0.35).run(lambda: [vendor.order() for _ in range(10)])

    assert Decimal("0.25") < provider.bill.usd <= outcome.usage.usd <= Decimal("0.35")
    assert (outcome.stop.bound, outcome.hard, outcome.usage.estimated) == ("usd", True, True)


@pytest.mark.parametrize("budget", [Budget(usd=0.2), Budget()], ids=["usd", "defaults"])
def test_reading_the_results_frees_what_was_not_used(provider, vendor, budget):
    outcome = budget.run(lambda: [vendor.read(vendor.order()) for _ in range(4)])

    assert (outcome.value, outcome.usage.model_calls, outcome.usage.estimated) == ([5] * 4, 4, False)
    assert (outcome.usage.usd, outcome.usage.tokens) == (provider.bill.usd, provider.bill.tokens)


def test_results_that_are_left_half_read_settle_nothing(provider, claude):
    vendor = AtAnthropic(claude)

    outcome = Budget(usd=1).run(lambda: next(iter(vendor.batches.results(vendor.order()))))

    assert outcome.usage.estimated
    assert outcome.usage.usd > Decimal("0.15")


def spent(store):
    [tenant] = open_store(store).tenants()
    return tenant.spent.usd


def test_results_that_are_read_outside_any_run_settle_the_tenant(provider, claude):
    vendor = AtAnthropic(claude)
    name = Budget(tenant_usd=1).run(vendor.order, tenant="acme").value
    assert spent("memory") > Decimal("0.15")

    async def read():
        async with anthropic.AsyncAnthropic() as client:
            return [each async for each in await client.messages.batches.results(name)]

    assert len(asyncio.run(read())) == 5
    assert spent("memory") == provider.bill.usd


READER = """
import sys, urllib.request, loopbound
request = urllib.request.Request(sys.argv[2], headers={"anthropic-version": "2023-06-01"})
loopbound.Budget(store=sys.argv[1]).run(lambda: urllib.request.urlopen(request).read())
"""


def test_another_process_settles_it_at_the_prices_that_it_was_ordered_at(provider, claude, tmp_path):
    provider.script, store = (
        Reply("Yes.", input_tokens=100, output_tokens=900),
        f"sqlite:///{tmp_path}/store.db",
    )
    budget = Budget(tenant_usd=1, store=store, prices={"claude-sonnet-4-6": Price(input=1, output=1)})
    name = budget.run(AtAnthropic(claude).order, tenant="acme").value
    assert spent(store) > Decimal("0.02")

    subprocess.run(
        [sys.executable, "-c", READER, store, f"{provider.url}/v1/messages/batches/{name}/results"],
        check=True,
    )

    assert spent(store) == Decimal("0.005")


def test_a_batch_whose_file_was_not_seen_needs_a_price(provider, gpt):
    vendor = AtOpenAI(gpt)
    file = vendor.upload()

    refused = Budget(usd=1).run(lambda: vendor.order(file))
    assert (refused.stop.bound, provider.bill.calls) == ("unpriced", 0)
    assert "whose file was not uploaded in a run" in refused.stop.detail

    priced = Budget(usd=1, prices={"batch": Price(request=0.5)}).run(lambda: vendor.read(vendor.order(file)))
    assert (priced.value, priced.usage.usd) == (5, provider.bill.usd)


def test_a_file_from_an_earlier_run_bounds_its_batch_and_can_be_ordered_again(provider, gpt):
    vendor = AtOpenAI(gpt)
    uploading = Budget(model_calls=0).run(vendor.upload)

    outcome = Budget(usd=0.25).run(lambda: [vendor.order(uploading.value) for _ in range(3)])

    assert (uploading.status, outcome.stop.bound, provider.bill.calls) == ("complete", "usd", 10)


@pytest.mark.parametrize(
    "ending", [{"status": "failed"}, {"status": "cancelled", "request_counts": {"completed": 0}}]
)
def test_a_batch_of_which_nothing_was_answered_costs_nothing(gpt, ending):
    def openai_api(request):
        return httpx.Response(200, json={"id": "batch_1"} | (ending if request.method == "GET" else {}))

    client = httpx.Client(base_url="https://api.openai.com/v1", transport=httpx.MockTransport(openai_api))

    def work():
        client.post("/batches", json={"input_file_id": AtOpenAI(gpt).upload()})
        client.get("/batches/batch_1")

    outcome = Budget(usd=1).run(work)

    assert (outcome.usage.model_calls, outcome.usage.usd, outcome.usage.estimated) == (1, 0, False)


def test_an_upload_may_state_its_purpose_after_its_file(provider, gpt):
    """As JavaScript's SDK and curl do, when the caller names the file first."""
    ask = {"model": "gpt-4o", "max_tokens": 100, "messages": [{"role": "user", "content": "Long. " * 2000}]}
    line = json.dumps({"custom_id": "r0", "url": "/v1/chat/completions", "body": ask})
    parts = {"file": ("in.jsonl", line), "purpose": (None, "batch")}
    form = httpx.Request(
        "POST", f"{provider.base_url}/files", files=parts, headers={"user-agent": "OpenAI/JS"}
    )

    def work():
        file = httpx.post(form.url, content=form.read(), headers=form.headers).json()["id"]
        return AtOpenAI(gpt).order(file)

    outcome = Budget(usd=1).run(work)

    assert (outcome.stop, outcome.hard, outcome.usage.usd > 0) == (None, True, True)
