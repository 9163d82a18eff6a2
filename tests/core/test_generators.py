"""What a generator's step hands to tasks and other loops is in the generator's run, or the run says so."""

import asyncio
import contextlib
import contextvars
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopbound import Budget, BudgetExceeded, current_run
from loopbound.testing import never_finishes
from tests.core.agents import HI, aask, ask

THREE = Budget(model_calls=3)


def read_in_fresh_contexts(steps):
    while contextvars.Context().run(next, steps, None) is not None:
        pass


async def read_in_tasks(steps):
    while await asyncio.ensure_future(anext(steps, None)) is not None:
        pass


async def read(steps):
    async for _ in steps:
        pass


async def fanning_out(aclient, runs):
    async with THREE.start() as run:
        runs.append(run)
        yield await aask(aclient)
        for _ in range(3):
            yield await asyncio.gather(aask(aclient), aask(aclient))


@pytest.mark.parametrize("reader", [read, read_in_tasks])
def test_a_block_inside_a_budgets_stream_keeps_its_tasks(provider, aclient, reader):
    provider.script, runs = never_finishes(), []
    with pytest.raises(BudgetExceeded):
        asyncio.run(reader(Budget(usd=5).astream(fanning_out(aclient, runs))))
    assert (provider.bill.calls, runs[0].outcome.hard) == (3, True)


def test_the_reader_is_outside_a_block_inside_a_budgets_stream():
    def steps():
        for _ in range(2):
            with THREE.start() as run:
                yield run is current_run()
                yield run is current_run()

    assert [(inside, current_run()) for inside in Budget().stream(steps())] == [(True, None)] * 4


def test_an_async_generator_whose_steps_are_tasks_says_that_it_may_have_missed_calls(provider, aclient):
    provider.script, runs = never_finishes(), []
    with pytest.warns(UserWarning, match="budget.astream"):
        asyncio.run(read_in_tasks(fanning_out(aclient, runs)))
    assert not runs[0].outcome.hard


def test_an_async_generator_that_one_task_reads_stays_hard(provider, aclient):
    provider.script, runs = never_finishes(), []
    with pytest.raises(BudgetExceeded):
        asyncio.run(read(fanning_out(aclient, runs)))
    assert (provider.bill.calls, runs[0].outcome.hard) == (3, True)


def test_a_step_that_hands_its_call_to_a_loop_on_another_thread_is_bounded(provider, aclient):
    def steps():
        with THREE.start():
            for _ in range(6):
                yield asyncio.run_coroutine_threadsafe(aask(aclient), loop).result()

    provider.script, loop = never_finishes(), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        with pytest.raises(BudgetExceeded):
            read_in_fresh_contexts(steps())
    finally:
        asyncio.run_coroutine_threadsafe(aclient.close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert provider.bill.calls == 3


def test_a_block_that_a_class_wraps_follows_its_generator(provider, client):
    class Bounded:
        def __enter__(self):
            self.block = THREE.start()
            return self.block.__enter__()

        def __exit__(self, *error):
            return self.block.__exit__(*error)

    def steps():
        with Bounded():
            for _ in range(6):
                yield ask(client)

    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded):
        read_in_fresh_contexts(steps())
    assert provider.bill.calls == 3


def test_a_block_that_outlives_its_generator_takes_in_no_other_code():
    def opener(stack):
        yield stack.enter_context(THREE.start())

    def bystander(_):
        yield current_run()

    def look():
        return {next(bystander(None)) for _ in range(50)}

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        list(opener(stack))
        assert contextvars.Context().run(pool.submit, look).result() == {None}


def test_a_stream_whose_request_has_left_already_is_refused(provider, client):
    reply = client.chat.completions.create(model="gpt-4o", messages=HI, stream=True)
    with reply, pytest.raises(TypeError, match="sent already"):
        THREE.stream(reply)


def runs_seen():
    with THREE.start():
        for _ in range(3):
            yield current_run()


def test_a_pools_thread_does_not_keep_the_run_of_a_generator_that_it_stepped():
    Budget().run(lambda: None)
    steps = runs_seen()
    with ThreadPoolExecutor(1) as pool:
        seen = [(pool.submit(next, steps).result(), pool.submit(current_run).result()) for _ in range(3)]
    steps.close()
    assert seen[0][0]
    assert seen == [(seen[0][0], None)] * 3


@pytest.mark.filterwarnings("ignore:The run.s `with` block was left")  # its steps make no call
def test_the_reader_of_a_generator_that_began_elsewhere_stays_in_its_own_run():
    steps = runs_seen()
    theirs = contextvars.Context().run(next, steps)
    with Budget().start() as mine:
        assert [(run, current_run()) for run in steps] == [(theirs, mine)] * 2
        assert current_run() is mine
    assert current_run() is None


@pytest.mark.parametrize("order", [list, reversed])
def test_generators_that_overlap_leave_no_run_behind(order):
    both = [runs_seen(), runs_seen()]
    for steps in both:
        next(steps)
    for steps in order(both):
        list(steps)
    assert current_run() is None


FORKS = """
import os, sys
from loopbound import Budget, open_store

with Budget(store=sys.argv[1]).start():
    if not os.fork():
        sys.exit()
    os.wait()
print(open_store(sys.argv[1]).runs()[0].status)
"""


def test_a_forked_child_that_leaves_the_block_does_not_end_its_parents_run(tmp_path):
    command = [sys.executable, "-c", FORKS, f"sqlite:///{tmp_path}/runs.db"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "complete\n"
