"""HTTP clients quote the URL in their errors, and a URL often carries a key."""

import contextlib
import logging
import urllib.error

import httpx
import pytest
import requests

from loopbound import Budget, BudgetExceeded, bounded_tool, current_run
from loopbound.values.urls import without_keys
from tests.stores.postgres import free_port

KEY = "sk-4f9a77"


def with_httpx():
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(401)))
    client.get(f"https://ann:{KEY}@localhost/search?q=o'brien&api_key={KEY}").raise_for_status()


def with_requests():
    requests.get(f"http://127.0.0.1:{free_port()}/search", params={"key": KEY})


def as_a_result():
    try:
        with_httpx()
    except httpx.HTTPError as error:
        return {"error": str(error), "causes": [error], "attempts": 1}


@pytest.mark.parametrize("fetch", [with_httpx, with_requests, as_a_result])
def test_a_key_in_a_tools_error_is_reported_nowhere(fetch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "loopbound")
    events, seen, tool = [], [], bounded_tool(fetch, "search")

    def agent():
        current_run().undo(with_httpx)
        for _ in range(3):
            try:
                seen.append(str(tool()))
            except (httpx.HTTPError, requests.RequestException) as error:
                seen.append(str(error))

    outcomes = []
    for fields in (
        {"tool_calls": 2},
        {"tool_calls": 2, "on_limit": "fail"},
        {"tool_calls": 2, "on_limit": "escalate", "approver": lambda _: with_httpx()},
        {"verifier": lambda _: seen[-1]},
    ):
        budget = Budget(store=f"sqlite:///{tmp_path}/store.db", on_event=events.append, **fields)
        with contextlib.suppress(BudgetExceeded), budget.start() as run:
            agent()
        outcomes.append(run.outcome)
    assert KEY in seen[0]  # the program still gets the error as it was
    assert "/search?***" in str(outcomes[0].partial) and "/search?***" in outcomes[3].summary()
    assert all("HTTPStatusError in with_httpx (test_keys_in_errors.py:" in o.summary() for o in outcomes[1:3])
    reported = [repr(events), *(outcome.model_dump_json() for outcome in outcomes)]
    reported += [str(vars(record)) for record in caplog.records if record.name == "loopbound"]
    reported += [file.read_bytes().decode("latin-1") for file in tmp_path.iterdir()]
    assert not any(KEY in text for text in reported)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("for url 'https://h/a?key=K'.", "for url 'https://h/a?***'."),
        ("postgresql://ann:p@ss@db:5432/x", "postgresql://***@db:5432/x"),
        ('{"url": "https://h?K", "n": 1}', '{"url": "https://h?***", "n": 1}'),
        ("GET https://h/a?q=two words&key=K failed", "GET https://h/a?*** words&key=*** failed"),
        ("https://h/back#access_token=K", "https://h/back#***"),
        (str(urllib.error.URLError("/a?key=K")), "<urlopen error /a?***>"),
        ("https://h/services/T01/B02/x7Kq2mPz9LwR4tYb8NcV3dFg'", "https://h/services/T01/B02/***'"),
        ("url: /bot1234567:AAH-x7Kq2mPz9_LwR4tYb8NcV3dFg/sendMessage", "url: /***/sendMessage"),
        ("https://h/v3/4f9a77c01be2d6385a0f9e1c7b24d863", "https://h/v3/***"),
        ("https://h/model/us.anthropic.claude-haiku-4-5-20251001-v1:0/converse", None),
        ("https://h/meta-llama/Llama-4-Maverick-17B-128E-Instruct/getAccountSettingsById", None),
        ("Is it in /tmp? See https://h/doc#part or ann@example.com.", None),
    ],
)
def test_the_rest_of_the_message_stays(text, shown):
    assert without_keys(text) == (shown or text)
