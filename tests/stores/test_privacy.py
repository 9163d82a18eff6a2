"""Nothing private is in anything that loopbound writes: the store, the log, events, spans and reports."""

import contextlib
import logging
import re
import sqlite3
import warnings

import openai
import pydantic
import pytest

from loopbound import Breaker, Budget, Repeats, ToolRule, bounded_model, bounded_tool, current_run
from loopbound.cli import main
from loopbound.testing import Reply, ToolCall
from loopbound.values.fingerprints import fingerprint, key_from
from tests.core.agents import ask, tool_loop
from tests.stores.agents import elsewhere
from tests.stores.kit import durable, only_sqlite

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
MARK = "zq7private"


def fails(*args, **more):
    raise KeyError(f"{MARK}-error {args} {more}")


async def fails_later(*args):
    fails(*args)


@pytest.fixture
def everything_stored(request, url, tmp_path):
    def read():
        if url.startswith("sqlite"):
            return "".join(file.read_bytes().decode("latin-1") for file in tmp_path.glob("store.db*"))
        sql = request.getfixturevalue("postgres").sql
        tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()", url)
        return repr([sql(f"SELECT * FROM {table}", url) for (table,) in tables])

    return read


def stories():
    """Each is a provider's script, a budget's fields, and an agent."""
    client = openai.OpenAI(max_retries=0)
    prompt = [{"role": "user", "content": f"{MARK}-prompt"}]
    says, asks = f"{MARK}-reply", Reply(f"{MARK}-reply", [ToolCall("search", {"query": f"{MARK}-argument"})])
    approved = {"tools": {"search": ToolRule(approve=True)}}

    def agent(tool=lambda query: f"{MARK}-result", **options):
        return lambda: tool_loop(tool, list(prompt), **options)()

    def once(**options):
        return lambda: ask(client, messages=prompt, **options)

    def parses():
        while True:
            pydantic.TypeAdapter(int).validate_json(once()())

    def undoes():
        current_run().undo(fails)
        agent()()

    def swallows():
        with contextlib.suppress(KeyError):
            bounded_tool(fails, "search")(MARK)
        bounded_tool(fails, "search")(MARK)

    yield says, {}, once()
    yield says, {}, once(stream=True)
    yield Reply(says, status=400), {}, once()
    yield Reply(says, drop="mid"), {}, once(stream=True)
    yield Reply(raw=f'{{"usage": "{MARK}"'), {}, once()
    yield f"{MARK} and again. " * 2000, {}, once(stream=True)
    yield (
        says,
        {},
        lambda: client.post("/chat/completions", cast_to=object, body={"model": "gpt-4o", "n": MARK}),
    )
    yield says, {}, lambda: bounded_model(fails, model="gpt-4o")(prompt)
    yield says, {"token_counter": fails}, once()
    yield says, {"token_counter": lambda body: body}, once()
    yield says, {"verifier": fails}, once()
    yield says, {"on_event": lambda event: fails(event.outcome)}, once()
    yield says, {"on_event": fails_later}, once()
    yield ["1", says], {"model_calls": 2, "on_limit": "wrap_up"}, parses
    yield asks, {}, agent()
    yield asks, {"repeats": Repeats(notice=True), "tell_model": True, "on_limit": "escalate"}, agent()
    yield asks, {"repeats": Repeats(state=fails)}, agent()
    yield asks, {}, agent(fails)
    yield asks, {}, agent(lambda query: {"error": f"{MARK}-result"})
    yield asks, {}, agent(is_error=fails)
    yield asks, {"tools": {"search": ToolRule(breaker=Breaker(failures=1))}}, swallows
    yield asks, approved, agent()
    yield asks, approved | {"approver": fails}, agent()
    yield asks, approved | {"approver": lambda request: request.arguments}, agent()
    yield asks, {"model_calls": 1, "on_limit": "fail"}, undoes


@durable
def test_no_key_prompt_reply_argument_result_or_error_is_written(
    url, store, provider, everything_stored, caplog, capsys, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", f"sk-{MARK}-key")
    caplog.set_level(logging.DEBUG, "loopbound")
    events = []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for number, (script, fields, agent) in enumerate(stories()):
            provider.script = script
            provider.reset()
            with contextlib.suppress(Exception):
                Budget(**{"store": url, "on_event": events.append} | fields).run(agent, run_id=f"r{number}")
    runs = store.runs()
    assert len(runs) == number + 1
    assert {run.stop.bound for run in runs if run.stop} == {
        "approval",
        "breaker",
        "fault",
        "model_calls",
        "repeats",
    }
    for words in (["runs"], ["approvals"], ["report", "--html", str(tmp_path / "page.html")]):
        assert main([*words, "--store", url]) == 0
    for run in runs:
        assert main(["show", run.run_id, "--json", "--store", url]) == 0
    records = [record for record in caplog.records if record.name.startswith("loopbound")]
    written = {
        "store": everything_stored(),
        "log": "\n".join(f"{logging.Formatter().format(record)} {vars(record)}" for record in records),
        "events": repr(events),
        "summaries": "\n".join(event.outcome.summary() for event in events if event.outcome),
        "warnings": repr([each.message for each in warned]),
        "command": capsys.readouterr().out + (tmp_path / "page.html").read_text(),
    }
    assert all(
        "KeyError in fails (test_privacy.py:" in written[place] for place in ("store", "log", "events")
    )
    assert {
        place: found for place, text in written.items() if (found := re.findall(f".{{0,80}}{MARK}", text))
    } == {}


def unlock(url, pins, run_id, **options):
    """Returns the run's status, and the PINs that its tool was run with."""
    tried = []
    tool = bounded_tool(lambda pin: tried.append(pin) or "wrong", "unlock")
    budget = Budget(store=url, tools={"unlock": ToolRule(approve=True)})
    return budget.run(lambda: [tool(pin=pin) for pin in pins], run_id=run_id, **options).status, tried


@only_sqlite
def test_two_runs_that_do_the_same_share_no_hash(url, provider, tmp_path):
    provider.script = Reply(calls=[ToolCall("search", {"query": "0731"})])
    fields = {"repeats": Repeats(notice=True, state=lambda: "0731"), "on_limit": "escalate"}
    for name in "ab":
        assert Budget(store=url, **fields).run(tool_loop(), run_id=name).status == "paused"
    unlock(url, ["0731"], "c"), unlock(url, ["0731"], "d")
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:

        def hashes(run_id):
            sql = """SELECT memory || grants FROM loopbound_runs WHERE id = :id
                UNION SELECT fingerprint FROM loopbound_steps WHERE run_id = :id
                UNION SELECT value FROM loopbound_values WHERE run_id = :id"""
            return set(
                re.findall(
                    "[0-9a-f]{16}", re.sub(r"\d\.\d+", "", repr(db.execute(sql, {"id": run_id}).fetchall()))
                )
            )

        for one, other in ("ab", "cd"):
            assert hashes(one) and not hashes(one) & hashes(other)


@only_sqlite
@pytest.mark.parametrize("secret", ["", "shared by the workers"])
def test_the_store_alone_confirms_a_guess_only_while_the_run_can_resume_and_never_with_a_secret(
    url, store, tmp_path, monkeypatch, secret
):
    def confirms_the_pin():
        with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
            [(seed,)] = db.execute("SELECT seed FROM loopbound_runs")
        with monkeypatch.context() as outsider:
            outsider.delenv("LOOPBOUND_SECRET")
            guess = fingerprint("unlock", {"pin": "0731"}, key=key_from(seed))
        return guess == store.steps("job")[0].fingerprint

    monkeypatch.setenv("LOOPBOUND_SECRET", secret)
    assert elsewhere(lambda: unlock(url, ["0731"], "job")) == ("paused", [])
    assert elsewhere(lambda: unlock(url, ["0731", "1234"], "job", decision=True)) == ("paused", ["0731"])
    assert confirms_the_pin() == (not secret)
    assert elsewhere(lambda: unlock(url, ["1234"], "job", decision=True)) == ("complete", ["1234"])
    assert not confirms_the_pin()
