"""What a client of LangGraph's own server gets from a stopped run. `nox -s langgraph-server` runs this."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest
from langgraph_sdk import get_sync_client

from loopbound.testing import Provider, answers, finishes, never_finishes

pytest.importorskip("langgraph_api", reason="needs langgraph-cli[inmem]")

TASK = {"messages": [{"role": "user", "content": "Go."}]}
GRAPHS = '''
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from loopbound import Budget
from loopbound_langgraph import BudgetCallback, BudgetMiddleware, stop_message


def search(query: str) -> str:
    """Search for something."""
    return f"found {query}"


model, budget = ChatOpenAI(model="gpt-4o"), Budget(model_calls=3, on_limit="wrap_up")
raising = create_agent(model, [search], middleware=[BudgetMiddleware(budget)])
by_middleware = create_agent(model, [search], middleware=[BudgetMiddleware(budget, on_stop=stop_message)])
line = BudgetCallback(budget, on_stop=stop_message)
by_callback = create_agent(model, [search]).with_config(callbacks=[line])
'''
both_lines = pytest.mark.parametrize("graph", ["by_middleware", "by_callback"])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    graphs = {name: f"./graphs.py:{name}" for name in ("raising", "by_middleware", "by_callback")}
    (folder / "graphs.py").write_text(GRAPHS)
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, quiet = (
        f"http://127.0.0.1:{port}",
        {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"},
    )
    command = [
        sys.executable,
        "-m",
        "langgraph_cli",
        "dev",
        "--no-browser",
        "--no-reload",
        "--port",
        str(port),
    ]
    with (
        Provider() as provider,
        subprocess.Popen(command, cwd=folder, env=os.environ | provider.env | quiet) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/ok").is_success:
                        break
                time.sleep(0.2)
            yield get_sync_client(url=url, api_key=None), provider
        finally:
            server.terminate()


@pytest.fixture
def provider(served):
    served[1].reset()
    served[1].script = never_finishes()
    return served[1]


@pytest.fixture
def client(served):
    return served[0]


def mark(state):
    return state["messages"][-1]["response_metadata"].get("loopbound")


def test_without_on_stop_the_client_gets_an_error(client, provider):
    *_, last = client.runs.stream(None, "raising", input=TASK)
    assert (last.event, last.data["error"], provider.bill.calls) == ("error", "BudgetExceeded", 3)


@both_lines
def test_a_thread_ends_on_the_mark_and_takes_a_next_turn(client, provider, graph):
    thread = client.threads.create()["thread_id"]
    state = client.runs.wait(thread, graph, input=TASK)
    assert (mark(state)["status"], mark(state)["bound"], provider.bill.calls) == (
        "incomplete",
        "model_calls",
        3,
    )
    assert "Here is what we have so far" in state["messages"][-1]["content"]
    saved = client.threads.get(thread)
    assert (saved["status"], mark(saved["values"])) == ("idle", mark(state))
    provider.script = answers("Fresh.")
    messages = client.runs.wait(thread, graph, input=TASK)["messages"]
    assert (messages[-1]["content"], len(messages)) == ("Fresh.", len(state["messages"]) + 2)


@both_lines
@pytest.mark.parametrize("also", [[], ["events"]], ids=["plain", "with events"])
def test_a_stream_with_no_thread_ends_on_the_mark(client, provider, graph, also):
    parts = client.runs.stream(None, graph, input=TASK, stream_mode=["values", "messages-tuple", *also])
    last = {part.event: part.data for part in parts}
    assert (mark(last["values"])["bound"], provider.bill.calls, "error" in last) == ("model_calls", 3, False)
    assert last["messages"][0]["response_metadata"]["loopbound"] == mark(last["values"])


def test_a_healthy_run_has_no_mark(client, provider):
    provider.script = finishes(after=1)
    state = client.runs.wait(None, "by_middleware", input=TASK)
    assert (state["messages"][-1]["content"], mark(state)) == ("Done.", None)
