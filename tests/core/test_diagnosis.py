"""A stop says where the runaway is, and gives advice that fits its cause."""

import asyncio
import contextlib
import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anthropic
import openai
import pytest

from loopbound import Budget, BudgetExceeded, bounded_tool, open_store
from loopbound.testing import Provider, Reply, never_parses
from tests.core.agents import HI, run_async

TEN = Budget(model_calls=10, repeats=None)


def extract_invoice(client):
    while True:
        with contextlib.suppress(ValueError):
            return json.loads(client.responses.create(model="gpt-5.2", input="Give JSON.").output_text)


def pipeline(client):
    client.responses.create(model="gpt-5.2", input="Plan.")
    return extract_invoice(client)


def test_the_traceback_and_the_store_name_a_parse_loop(provider, client, tmp_path):
    provider.script, url = never_parses(), f"sqlite:///{tmp_path}/runs.db"
    with pytest.raises(BudgetExceeded) as caught, TEN.model_copy(update={"store": url}).start():
        pipeline(client)
    outcome, line = caught.value.outcome, extract_invoice.__code__.co_firstlineno + 3
    place = f"9 model calls came from one loop, in extract_invoice (core/test_diagnosis.py:{line}), called"
    assert place in "".join(traceback.format_exception(caught.value))
    assert "again and again" in outcome.summary()
    assert "Raise" not in outcome.summary()
    assert open_store(url).run(outcome.run_id).diagnosis == outcome.diagnosis


def test_a_run_that_was_making_progress_is_advised_to_raise_its_bound(provider, client):
    def write_chapters():
        story = ""
        for number in range(20):
            story += client.responses.create(model="gpt-5.2", input=f"{story} Chapter {number}?").output_text

    provider.script = lambda request: f"Chapter {request.number}. " + "word " * 100
    summary = TEN.run(write_chapters).summary()
    first, last = (each.input_tokens for each in (provider.requests[0], provider.requests[-1]))
    assert f"Its input grew from {first:,} to {last:,} tokens." in summary
    assert "Raise Budget(model_calls=...)" in summary


@pytest.mark.parametrize("way", ["gather", "wait_for", "group"])
def test_a_task_that_runs_only_a_library_is_put_down_to_the_line_that_waits(provider, aclient, way):
    create = partial(aclient.responses.create, model="gpt-5.2")

    async def rank_candidates():
        for n in range(11):
            if way == "group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(create(input=f"CV {n}"))
            else:
                await (
                    asyncio.gather(create(input=f"CV {n}"))
                    if way == "gather"
                    else asyncio.wait_for(create(input=f"CV {n}"), 30)
                )

    async def main():
        await asyncio.create_task(rank_candidates())

    [source] = run_async(TEN, main).diagnosis.sources
    assert (source.calls, source.frames[0].split()[0]) == (10, "rank_candidates")


def test_a_pool_that_runs_only_a_library_is_put_down_to_the_line_that_waits(provider, client):
    provider.script = Reply("Fine.", delay=0.2)

    def rank_candidates():
        with ThreadPoolExecutor(5) as pool:
            jobs = [pool.submit(client.responses.create, model="gpt-5.2", input=f"CV {n}") for n in range(20)]
        return [job.result() for job in jobs]

    assert "one fan-out, in rank_candidates (" in TEN.run(rank_candidates).summary()


def test_an_application_that_is_installed_as_a_package_is_still_the_program(provider, tmp_path):
    (package := tmp_path / "site-packages" / "billing").mkdir(parents=True)
    (package / "work.py").write_text(
        "import openai\ndef extract():\n"
        "    while True: openai.OpenAI().responses.create(model='gpt-5.2', input='Hi')"
    )
    (package / "main.py").write_text(
        "from loopbound import Budget\nfrom billing.work import extract\n"
        "print(Budget(model_calls=3).run(extract).summary())"
    )
    done = subprocess.run(
        [sys.executable, "-m", "billing.main"], cwd=package.parent, capture_output=True, text=True
    )
    assert "extract (billing/work.py:3)" in done.stdout, done.stderr


@pytest.mark.parametrize("fails", [True, False], ids=["failing", "healthy"])
def test_a_failing_tool_is_named_with_the_type_of_its_error(provider, client, fails):
    @bounded_tool
    def lookup(order):
        return {}[f"secret {order}"] if fails else order

    def agent():
        for order in range(20):
            client.responses.create(model="gpt-5.2", input=f"Order {order}?")
            with contextlib.suppress(KeyError):
                lookup(order)

    summary = TEN.run(agent).summary()
    assert ('Tool "lookup" failed 10 times (KeyError).' in summary, "Raise" in summary) == (fails, not fails)
    assert "secret" not in summary


def test_retried_errors_of_the_provider_are_named(provider):
    provider.script = Reply(status=500, headers={"retry-after-ms": "1"})
    summary = TEN.run(lambda: extract_invoice(openai.OpenAI(max_retries=20))).summary()
    assert 'Model "gpt-5.2" failed 10 times (HTTP 500).' in summary
    assert "Raise" not in summary


def test_what_was_in_flight_at_the_deadline_is_named():
    @bounded_tool
    async def query_crm(customer):
        await asyncio.sleep(30)

    summary = run_async(Budget(seconds=0.5), lambda: query_crm("acme")).summary()
    assert 'In flight at the deadline: tool "query_crm" (for ' in summary
    assert 'Give tool "query_crm" a timeout' in summary


@pytest.mark.parametrize("changes_at", [3, 99], ids=["broken", "healthy"])
def test_a_cache_that_stopped_hitting_is_reported_with_its_cost(changes_at):
    def chat(client):
        for turn in range(6):
            text = f"It is minute {turn * (turn >= changes_at)}. " + "word " * 8000
            system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
            client.messages.create(model="claude-sonnet-4-6", max_tokens=100, system=system, messages=HI)

    with Provider(lambda request: f"Answer {request.number}.", caching=True) as provider:
        outcome = Budget(usd=5).run(lambda: chat(anthropic.Anthropic(base_url=provider.url, api_key="x")))
    if changes_at == 99:
        assert outcome.diagnosis is None
    else:
        assert "The prompt cache stopped hitting at model call 4" in outcome.summary()
        assert float(outcome.diagnosis.cache_lost_usd) == pytest.approx(
            3 * 10_000 * (3 - 0.3) / 1e6, rel=0.05
        )


def test_the_first_question_about_a_new_document_is_no_lost_cache():
    def review(client):
        for number in range(3):
            text = f"Contract {number}. " + "word " * (4000 + 100 * number)
            system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
            for question in ("Who signs?", "When?"):
                turns = [{"role": "user", "content": question}]
                client.messages.create(
                    model="claude-sonnet-4-6", max_tokens=99, system=system, messages=turns
                )

    with Provider(lambda request: f"Answer {request.number}.", caching=True) as provider:
        outcome = Budget(usd=5).run(lambda: review(anthropic.Anthropic(base_url=provider.url, api_key="x")))
    assert (outcome.status, outcome.diagnosis) == ("complete", None)


def test_a_callback_on_a_task_does_not_stop_its_run(provider, aclient):
    async def main():
        task = asyncio.create_task(aclient.responses.create(model="gpt-5.2", input="Hi"))
        task.add_done_callback(lambda _: lambda: reply)
        reply = await task

    assert (run_async(TEN, main).status, provider.bill.calls) == ("complete", 1)
