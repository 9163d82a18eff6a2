"""Threads, tasks and jobs belong to the run that starts them, and a long-lived worker belongs to no run."""

import asyncio
import contextlib
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from loopbound import Budget, BudgetExceeded, current_run, open_store
from loopbound.adapter import Adapter, Invocation, labelled
from loopbound.asgi import BudgetMiddleware
from loopbound.testing import Reply
from tests.core.agents import HI, aask, aforever, ask, forever

THREE = Budget(model_calls=3)


@pytest.fixture
def shared(tmp_path):
    return Budget(tenant_usd=5, store=f"sqlite:///{tmp_path}/runs.db")


def calls_by_tenant(budget):
    return {
        each.tenant: calls for each in open_store(budget.store).tenants() if (calls := each.spent.model_calls)
    }


def started(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def try_often(client, times=8):
    for _ in range(times):
        with contextlib.suppress(Exception):
            ask(client)


def test_a_thread_its_own_threads_and_a_timer_are_in_the_run(provider, client):
    class Worker(threading.Thread):
        def run(self):
            timer = threading.Timer(0, try_often, (client,))
            timer.start()
            timer.join()

    def work():
        worker = Worker()
        worker.start()
        worker.join()

    outcome = THREE.run(work)
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.status) == (3, 3, "incomplete")


def test_a_thread_that_was_started_before_the_run_is_left_alone(provider, client):
    go = threading.Event()
    thread = started(lambda: go.wait() and try_often(client))
    outcome = THREE.run(lambda: (go.set(), thread.join()))
    assert (provider.bill.calls, outcome.usage.model_calls, outcome.status) == (8, 0, "complete")


def test_a_thread_that_swallows_every_error_ends_quietly(provider, client):
    assert THREE.run(lambda: started(forever(lambda: ask(client))).join()).stop.bound == "model_calls"
    assert provider.bill.calls == 3


@pytest.mark.parametrize("opens_a_run", [False, True])
def test_a_thread_that_outlives_its_run_stays_under_it(provider, client, opens_a_run):
    rows, ended = queue.Queue(), threading.Event()
    for row in range(8):
        rows.put(row)

    def work():
        ended.wait()
        while not rows.empty():
            rows.get()
            with (
                contextlib.suppress(BudgetExceeded),
                Budget().start() if opens_a_run else contextlib.nullcontext(),
            ):
                try_often(client, 1)

    with THREE.start() as run:
        thread = started(work)
    ended.set()
    thread.join()
    assert (provider.bill.calls, run.outcome.usage.model_calls, run.outcome.status) == (3, 3, "incomplete")


@pytest.mark.parametrize("calls", [2, 8], ids=["within the cap", "past it"])
@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/runs.db"])
def test_the_outcome_of_a_failed_run_follows_what_its_leftover_work_spends(
    provider, client, tmp_path, store, calls
):
    adapter, ended, threads = (
        Adapter(Budget(model_calls=3, store=store.format(tmp_path))),
        threading.Event(),
        [],
    )

    def work():
        with labelled("helper"):
            threads.append(started(lambda: ended.wait() and try_often(client, calls)))
        raise LookupError

    with pytest.raises(LookupError):
        Invocation(adapter, None).call(work)
    before = adapter.outcome
    ended.set()
    threads[0].join()
    after, bill = adapter.outcome, provider.bill
    assert (before.usage.model_calls, bill.calls, after.status) == (0, min(calls, 3), "failed")
    for usage in (after.usage, after.usage_by["helper"]):
        assert (usage.model_calls, usage.tokens, usage.usd) == (bill.calls, bill.tokens, bill.usd)
    assert (after.usage.seconds, after.usage.estimated) == (before.usage.seconds, False)


def test_a_worker_that_is_born_in_one_tenants_run_works_for_whoever_sends_each_job(provider, client, shared):
    jobs = queue.Queue()

    def worker():
        while jobs.get():
            ask(client)
            jobs.task_done()

    def send():
        jobs.put("job")
        jobs.join()

    with shared.start(tenant="alice"):
        thread = started(worker)
        send()
    send()
    for tenant in ("bob", "carol", "bob"):
        shared.run(send, tenant=tenant)
    jobs.put(None)
    thread.join()
    assert (provider.bill.calls, calls_by_tenant(shared)) == (5, {"alice": 1, "bob": 2, "carol": 1})


def test_a_worker_task_serves_another_tenant_while_the_run_that_started_it_is_open(aclient, shared):
    async def main():
        jobs, born, served = asyncio.Queue(), asyncio.Event(), asyncio.Event()

        async def worker():
            await jobs.get()
            await Budget().arun(lambda: aask(aclient))
            served.set()

        async def alice():
            born.set()
            await asyncio.create_task(worker())

        async def bob():
            await born.wait()
            await jobs.put("job")
            await served.wait()

        await asyncio.gather(shared.arun(alice, tenant="alice"), shared.arun(bob, tenant="bob"))

    asyncio.run(main())
    assert calls_by_tenant(shared) == {"bob": 1}


def test_a_worker_that_is_born_in_a_request_which_calls_no_model_serves_later_requests(aclient, shared):
    jobs, workers = asyncio.Queue(), []

    async def worker():
        while await jobs.get():
            with contextlib.suppress(BudgetExceeded):
                await aask(aclient)
            jobs.task_done()

    async def app(scope, receive, send):
        if not workers:
            workers.append(asyncio.create_task(worker()))
        if scope["user"]:
            jobs.put_nowait("job")
            await jobs.join()

    async def main():
        service = BudgetMiddleware(app, shared, tenant=lambda scope: scope["user"])
        for user in (None, "bob", "carol"):
            request = {"type": "http", "method": "POST", "user": user}
            await asyncio.create_task(service(request, None, lambda _: asyncio.sleep(0)))

    asyncio.run(main())
    assert calls_by_tenant(shared) == {"bob": 1, "carol": 1}


def test_borrowing_a_client_that_another_tenant_gave_back_changes_nothing(client, shared):
    clients = queue.Queue()
    clients.put(client)

    def borrow():
        ask(borrowed := clients.get())
        clients.put(borrowed)

    for tenant in ("alice", "bob", "carol"):
        shared.run(lambda: started(borrow).join(), tenant=tenant)
    assert calls_by_tenant(shared) == {"alice": 1, "bob": 1, "carol": 1}


@pytest.mark.parametrize("stock", [0, 2], ids=["grown on demand", "filled at first use"])
def test_borrowing_a_client_that_another_tenants_run_made_changes_nothing(client, shared, stock):
    clients, other = queue.Queue(), queue.Queue()

    def borrow():
        try:
            borrowed = clients.get_nowait()
        except queue.Empty:
            borrowed = client
        other.put(1), other.get()
        ask(borrowed)
        clients.put(borrowed)

    with shared.start(tenant="alice"):
        for _ in range(stock):
            clients.put(client.with_options())
        started(borrow).join()
    for tenant in ("bob", "carol"):
        shared.run(lambda: started(borrow).join(), tenant=tenant)
    assert calls_by_tenant(shared) == {"alice": 1, "bob": 1, "carol": 1}


def test_a_task_that_borrows_a_connection_which_another_tenant_just_opened_stays_its_own(aclient, shared):
    async def main():
        connections = asyncio.Queue()

        async def alice():
            with pytest.raises(asyncio.QueueEmpty):
                connections.get_nowait()
            is_open.set()
            await is_waiting.wait()
            connections.put_nowait(object())

        async def tool():
            is_waiting.set()
            connections.put_nowait(await connections.get())
            await aask(aclient)

        async def bob():
            await is_open.wait()
            await asyncio.create_task(tool())

        await asyncio.gather(shared.arun(alice, tenant="alice"), shared.arun(bob, tenant="bob"))

    is_open, is_waiting = asyncio.Event(), asyncio.Event()
    asyncio.run(main())
    assert calls_by_tenant(shared) == {"bob": 1}


def test_a_job_that_a_worker_puts_back_to_try_again_is_still_its_senders(client, shared):
    jobs, retried = queue.Queue(), []

    def worker():
        while job := jobs.get():
            if job == "bob" and not retried:
                retried.append(jobs.put(job))
                jobs.put(None)
            else:
                ask(client)

    go = threading.Event()
    with shared.start(tenant="alice"):
        thread = started(lambda: go.wait() and worker())
    for tenant in ("bob", "carol"):
        with shared.start(tenant=tenant):
            jobs.put(tenant)
    go.set()
    thread.join()
    assert calls_by_tenant(shared) == {"bob": 1, "carol": 1}


def test_jobs_that_a_futures_callback_submits_are_in_the_run(provider, client):
    def batch():
        with ThreadPoolExecutor(1) as pool:
            added, done = threading.Event(), threading.Event()

            def then(_):
                pool.submit(lambda: (try_often(client), done.set()))

            pool.submit(added.wait).add_done_callback(then)
            added.set()
            done.wait()

    assert (THREE.run(batch).status, provider.bill.calls) == ("incomplete", 3)


def test_a_pools_thread_keeps_neither_the_run_nor_the_outcome_of_an_earlier_job():
    adapter = Adapter(Budget())
    with ThreadPoolExecutor(1) as pool:
        THREE.run(lambda: pool.submit(lambda: Invocation(adapter, None).call(lambda: "hers")).result())
        assert (pool.submit(current_run).result(), adapter.outcome.value) == (None, "hers")
        with pytest.raises(RuntimeError, match="has no run"):
            pool.submit(lambda: adapter.outcome).result()


def test_a_callers_own_run_wins_over_that_of_a_task_which_it_left_running():
    adapter = Adapter(Budget())

    async def main():
        other = asyncio.create_task(Invocation(adapter, None).acall(lambda: asyncio.sleep(0, "other")))

        async def later():
            await Invocation(adapter, None).acall(lambda: asyncio.sleep(0.05, "later"))

        background = asyncio.create_task(later())
        await other
        await Invocation(adapter, None).acall(lambda: asyncio.sleep(0, "mine"))
        await background
        return adapter.outcome.value

    assert asyncio.run(main()) == "mine"


def test_a_task_that_outlives_its_run_gets_ordinary_errors_and_leaves_the_loop_free(provider, aclient):
    async def main():
        async with THREE.start():
            task = asyncio.create_task(aforever(lambda: tries.append(1) or aask(aclient))())
        while len(tries) < 30 and not task.done():
            await asyncio.sleep(0.01)
        return task.cancel()

    tries = []
    assert (asyncio.run(main()), provider.bill.calls) == (True, 3)


def test_workers_drain_their_queue_after_a_stop(provider, client):
    rows = queue.Queue()

    def worker():
        while rows.get():
            try_often(client, 1)
            rows.task_done()

    def batch():
        started(worker)
        for row in range(1, 40):
            rows.put(row)
        rows.join()
        rows.put(None)

    assert (THREE.run(batch).stop.bound, provider.bill.calls) == ("model_calls", 3)


def test_a_thread_pool_outlives_a_job_that_swallows_every_error(provider, client):
    def batch():
        with ThreadPool(1) as pool:
            list(pool.imap(str, (ask(client) for _ in range(2))))
            pool.apply(forever(lambda: ask(client)))

    assert (THREE.run(batch).stop.bound, provider.bill.calls) == ("model_calls", 3)


def test_streams_that_are_read_after_the_deadline_raise_ordinary_exceptions(provider, client):
    def begin():
        return [client.chat.completions.create(model="gpt-4o", messages=HI, stream=True) for _ in range(3)]

    provider.script = Reply("One two three four.", drip=5, chunks=4)
    with Budget(repeats=None).start() as run:
        streams = begin()
    run.cancel()
    time.sleep(0.05)
    for stream in streams:
        with pytest.raises(BudgetExceeded):
            list(stream)


def test_a_job_that_was_ended_by_force_raises_an_ordinary_exception_after_its_run(client):
    futures = []

    def work():
        with ThreadPoolExecutor(1) as pool:
            futures.append(pool.submit(forever(lambda: ask(client))))

    THREE.run(work)
    with pytest.raises(BudgetExceeded) as caught:
        futures[0].result()
    assert caught.value.outcome.stop.bound == "model_calls"
