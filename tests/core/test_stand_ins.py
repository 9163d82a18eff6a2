"""Under a deadline, a worker's jobs run on a stand-in that lasts as long as the worker."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopbound import Budget
from loopbound.adapter import leavable

HANG = 30


def on(worker, budget, work):
    return worker.submit(budget.run, lambda: leavable("A tool", work)).result(HANG)


@pytest.fixture
def worker():
    with ThreadPoolExecutor(1, "mine") as pool:
        yield pool


def test_a_connection_that_one_job_keeps_for_its_thread_is_there_for_the_next(worker):
    local, budget = threading.local(), Budget(seconds=60)

    def begin():
        local.database = sqlite3.connect(":memory:")
        local.database.executescript("create table paid (item); begin; insert into paid values ('rent')")

    on(worker, budget, begin)
    with pytest.raises(ZeroDivisionError):
        on(worker, budget, lambda: 1 / 0)
    assert on(worker, budget, lambda: local.database.execute("select * from paid").fetchall()).value == [
        ("rent",)
    ]
    on(worker, budget, lambda: local.database.close())


@pytest.mark.parametrize(
    ("options", "is_the_worker"),
    [({"max_workers": 1}, True), ({"initializer": int}, True), ({"max_workers": 8}, False)],
)
def test_an_executor_whose_threads_the_program_knows_has_no_stand_ins(options, is_the_worker):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(**options))
        return await asyncio.to_thread(
            lambda: threading.get_ident() == leavable("A tool", threading.get_ident)
        )

    assert asyncio.run(Budget(seconds=60).arun(main)).value is is_the_worker


def test_a_stand_in_ends_with_its_worker(worker):
    thread = on(worker, Budget(seconds=60), threading.current_thread).value
    assert thread.name == "mine_0 (stand-in)"
    worker.shutdown()
    thread.join(HANG)
    assert not thread.is_alive()


def test_a_stand_in_that_was_left_behind_gets_no_other_job_and_ends(worker):
    first, release = on(worker, Budget(seconds=60), threading.current_thread).value, threading.Event()
    assert on(worker, Budget(seconds=0.3), lambda: release.wait(HANG)).stop.bound == "seconds"
    assert on(worker, Budget(seconds=60), threading.current_thread).value not in (None, first)
    release.set()
    first.join(HANG)
    assert not first.is_alive()
