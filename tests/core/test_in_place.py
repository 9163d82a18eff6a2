"""Under a set deadline, sync code stays on its thread and is interrupted there."""

import asyncio
import contextlib
import signal
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import greenlet
import httpx
import pytest

from loopbound import Budget, BudgetExceeded, bounded_model, bounded_tool
from loopbound.stores.memory import MemoryLedger

HANG = 30
BRIEF = Budget(seconds=0.2)


def on_the_main_thread(work):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("the tests are not on the main thread")
    return work()


def on_a_worker(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def sleeps():
    time.sleep(HANG)


def waits_for_a_lock():
    threading.Event().wait(HANG)


def spins():
    until = time.monotonic() + HANG
    while time.monotonic() < until:
        with contextlib.suppress(Exception):
            time.sleep(0.01)


def runs_an_event_loop():
    asyncio.run(asyncio.sleep(HANG))


def asks_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        httpx.get(f"http://127.0.0.1:{server.getsockname()[1]}/page", timeout=HANG, trust_env=False)


def swallows_the_first_interrupt():
    with contextlib.suppress(BaseException):
        spins()
    spins()


ANYWHERE = [spins, runs_an_event_loop, asks_a_silent_server, swallows_the_first_interrupt]


@pytest.mark.parametrize(
    ("where", "hang", "wrap"),
    [(on_the_main_thread, hang, bounded_tool) for hang in (sleeps, waits_for_a_lock, *ANYWHERE)]
    + [(on_a_worker, hang, bounded_tool) for hang in ANYWHERE]
    + [(on_the_main_thread, sleeps, bounded_model), (on_a_worker, spins, bounded_model)],
)
def test_code_that_hangs_is_interrupted_and_its_transaction_is_rolled_back(where, hang, wrap):
    def program():
        def write():
            with db:
                db.execute("insert into notes values (1)")
                hang()

        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            db.execute("create table notes (n)")
            outcome = BRIEF.run(wrap(write))
            time.sleep(0.05)  # no interrupt may come after the run
            return outcome, db.in_transaction, db.execute("select * from notes").fetchall()

    began = time.monotonic()
    outcome, is_open, rows = where(program)
    assert time.monotonic() - began < HANG / 3
    assert (outcome.stop.bound, is_open, rows) == ("seconds", False, [])
    assert any("was interrupted" in each for each in outcome.warnings)


@pytest.mark.parametrize("where", [on_the_main_thread, on_a_worker])
def test_calls_that_end_just_as_their_run_does_never_leak_an_interrupt(where):
    def once(turns):
        with contextlib.suppress(BudgetExceeded), Budget(seconds=60).start() as run:
            bounded_tool(lambda: (run.cancel(), [time.sleep(0) for _ in range(turns)]))()
        return run.outcome.status, run.outcome.usage.tool_calls

    assert set(where(lambda: [once(turns) for turns in range(100)])) == {("cancelled", 1)}


def test_an_inner_runs_deadline_leaves_the_outer_tool_running():
    outer = bounded_tool(lambda: BRIEF.run(bounded_tool(spins)).stop.bound)
    assert Budget(seconds=60).run(outer).value == "seconds"


def test_a_call_that_is_being_settled_is_not_interrupted(monkeypatch):
    settle, settled = MemoryLedger.settle, []

    def slowly(*args, **kwargs):
        time.sleep(0 if settled else 0.5)
        settled.append(True)
        return settle(*args, **kwargs)

    monkeypatch.setattr(MemoryLedger, "settle", slowly)
    began = time.monotonic()
    outcome = BRIEF.run(bounded_tool(lambda: (bounded_tool(str)(), spins())))
    assert (outcome.usage.tool_calls, len(settled), time.monotonic() - began >= 0.5) == (2, 2, True)


def test_a_tool_that_ends_long_after_the_deadline_is_settled_undisturbed(monkeypatch):
    settle, tries = MemoryLedger.settle, []

    def slowly(*args, **kwargs):
        tries.append("began")
        time.sleep(0.2)
        tries.append("ended")
        return settle(*args, **kwargs)

    monkeypatch.setattr(MemoryLedger, "settle", slowly)
    late = bounded_tool(lambda: time.sleep(2.2))
    outcome = on_a_worker(lambda: Budget(seconds=0.5).run(bounded_tool(lambda: late())))
    assert (outcome.stop.bound, tries) == ("seconds", ["began", "ended"] * 2)


def test_other_work_is_not_interrupted_while_a_greenlet_has_switched_away_from_the_tool():
    """As in SQLAlchemy's `run_sync`, where the other work is the whole event loop."""
    other_work = greenlet.getcurrent()
    agent = greenlet.greenlet(lambda: BRIEF.run(bounded_tool(lambda: (other_work.switch(), spins()))))
    agent.switch()
    time.sleep(0.6)
    assert agent.switch().stop.bound == "seconds"


def test_ctrl_c_still_raises_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt):
        on_the_main_thread(
            lambda: Budget(seconds=60).run(bounded_tool(lambda: signal.raise_signal(signal.SIGINT)))
        )
