"""A run stays with its work, and with nothing else."""

import asyncio
import contextlib
import contextvars
import pickle
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import fastapi
import openai
import pytest
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from loopbound import Budget, BudgetExceeded, Cap, current_run, open_store
from loopbound.testing import Reply, hangs, never_finishes, verbose
from tests.core.agents import HI, aask, ask

THREE = Budget(model_calls=3)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


def in_fresh_contexts(steps):
    """As a server reads a sync generator."""
    while (item := contextvars.Context().run(next, steps, None)) is not None:
        yield item


def chatter(client, times=40):
    for _ in range(times):
        yield ask(client)


async def achatter(aclient, times=40):
    for _ in range(times):
        yield await aask(aclient)


def python(program):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=60
    )
    return done.stdout.strip() or done.stderr


@pytest.mark.parametrize("read", [iter, in_fresh_contexts])
def test_a_stream_is_one_run_and_raises_its_stop(provider, client, read):
    provider.script, got = never_finishes(), []
    with pytest.raises(BudgetExceeded) as caught:
        got.extend(read(THREE.stream(chatter(client), task="chat")))
    assert (provider.bill.calls, len(got), caught.value.outcome.stop.bound) == (3, 3, "model_calls")


def test_an_async_stream_is_one_run_even_if_each_step_is_a_task(provider, aclient):
    async def reader():
        stream = THREE.astream(achatter(aclient))
        while True:
            await asyncio.create_task(anext(stream), context=contextvars.Context())

    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded):
        asyncio.run(reader())
    assert provider.bill.calls == 3


def test_the_reader_of_a_stream_is_outside_its_run(provider, client):
    provider.script, ended = never_finishes(), []
    budget = Budget(model_calls=3, on_event=lambda event: event.outcome and ended.append(event.outcome))
    for _ in budget.stream(chatter(client, 3)):
        assert current_run() is None
        ask(client)
    assert (provider.bill.calls, ended[0].status, ended[0].usage.model_calls) == (6, "complete", 3)


def test_a_reader_who_leaves_cancels_the_run_and_the_clean_up_is_inside_it(url):
    seen = []

    def steps():
        try:
            yield from range(9)
        finally:
            seen.append(current_run().run_id)

    stream = Budget(store=url).stream(steps(), run_id="left")
    assert next(stream) == 0
    stream.close()
    assert (seen, open_store(url).run("left").status) == (["left"], "cancelled")


def test_a_streams_own_error_passes_through():
    with pytest.raises(ZeroDivisionError):
        list(THREE.stream(1 / n for n in (1, 0)))
    with pytest.raises(TypeError, match="takes an iterable, not function"):
        THREE.stream(chatter)


def test_the_deadline_is_raised_from_the_stream_and_never_cancels_its_reader():
    async def words():
        for word in range(100):
            yield word

    async def reader():
        with pytest.raises(BudgetExceeded, match="seconds"):
            async for _ in Budget(seconds=0.3).astream(words()):
                await asyncio.sleep(1)
        return asyncio.current_task().cancelling()

    assert asyncio.run(reader()) == 0


def test_the_deadline_ends_a_step_that_hangs(provider, aclient):
    async def reader():
        return [item async for item in Budget(seconds=0.5).astream(achatter(aclient))]

    provider.script = hangs()
    with pytest.raises(BudgetExceeded, match="seconds"):
        asyncio.run(reader())


@contextlib.contextmanager
def wrapped_start():
    with THREE.start() as run:
        yield run


@pytest.mark.parametrize("start", [THREE.start, wrapped_start])
def test_a_block_in_a_generator_holds_under_fastapi(provider, client, start):
    app, runs = fastapi.FastAPI(), []

    @app.get("/")
    def chat():
        def events():
            with contextlib.suppress(BudgetExceeded), start() as run:
                runs.append(run)
                yield from chatter(client)

        return StreamingResponse(events())

    provider.script = never_finishes()
    TestClient(app).get("/")
    outcome = runs[0].outcome
    assert (provider.bill.calls, outcome.status, outcome.hard, outcome.warnings) == (
        3,
        "incomplete",
        True,
        (),
    )


def test_a_generators_run_follows_its_work_into_tasks_and_threads(provider, client):
    def steps():
        with THREE.start():
            while True:
                yield "ready"
                yield asyncio.run(asyncio.to_thread(ask, client))

    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded):
        list(in_fresh_contexts(steps()))
    assert provider.bill.calls == 3


def test_generators_that_take_turns_keep_their_own_runs():
    def steps(name):
        with Budget().start(run_id=name):
            for _ in range(3):
                yield current_run().run_id

    names = [f"{each}-{time.time()}" for each in "ab"]
    one, other = map(steps, names)
    assert [(next(one), next(other)) for _ in range(3)] == [tuple(names)] * 3
    assert (list(one), list(other), current_run()) == ([], [], None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_dependency_bounds_its_endpoint(provider, client, is_async):
    app, runs = fastapi.FastAPI(), []

    def sync_run():
        with THREE.start() as run:
            runs.append(run)
            yield

    async def async_run():
        async with THREE.start() as run:
            runs.append(run)
            yield

    @app.get("/", dependencies=[fastapi.Depends(async_run if is_async else sync_run)])
    def chat():
        return list(chatter(client, 6))

    provider.script = never_finishes()
    TestClient(app, raise_server_exceptions=False).get("/")
    outcome = runs[0].outcome
    assert (provider.bill.calls, outcome.status, outcome.hard, outcome.warnings) == (
        3,
        "incomplete",
        True,
        (),
    )


def test_each_request_has_the_run_of_its_own_sync_dependency():
    app = fastapi.FastAPI()

    def bounded(name: str):
        with THREE.start(tenant=name):
            yield

    @app.get("/", dependencies=[fastapi.Depends(bounded)])
    async def chat():
        await asyncio.sleep(0.01)
        return current_run().tenant

    app.get("/health")(is_in_a_run)
    with TestClient(app) as service, ThreadPoolExecutor(4) as pool:
        names = list("abcdefgh")
        assert list(pool.map(lambda name: service.get(f"/?name={name}").json(), names)) == names
        assert service.get("/health").json() is False


def test_a_start_that_is_never_entered_warns_at_its_line():
    with pytest.warns(RuntimeWarning, match="never entered") as said:
        THREE.start()
    assert said[0].filename == __file__


def test_a_batch_tells_a_stop_from_a_row_that_the_provider_rejects(provider, client):
    def batch():
        for row in range(9):
            try:
                ask(client)
            except BudgetExceeded as stop:
                stops.append(stop)
                break
            except openai.BadRequestError:
                rejected.append(row)

    provider.script, stops, rejected = [Reply("Too long.", status=400), "One.", "Two."], [], []
    THREE.run(batch)
    assert (provider.bill.calls, rejected, stops[0].status_code) == (3, [0], 400)
    assert pickle.loads(pickle.dumps(stops[0])).outcome.stop.bound == "model_calls"


def test_an_abandoned_async_generator_leaves_its_task_free(provider, aclient):
    async def answer():
        async with THREE.start():
            yield await aask(aclient)

    async def worker():
        async for _ in answer():
            break
        await asyncio.sleep(0.1)  # asyncio closes the generator, in a task of its own
        return current_run(), await aask(aclient), (await THREE.arun(lambda: aask(aclient))).status

    assert asyncio.run(worker()) == (None, "Done.", "complete")


def test_a_run_that_was_copied_out_of_its_async_fixture_captures_nothing(provider, client, aclient):
    async def fixture():
        async with Budget(model_calls=0).start():
            yield

    def the_next_test(runner):
        for variable, value in copied.items():
            variable.set(value)
        return runner.run(aask(aclient), context=contextvars.copy_context()), THREE.run(
            lambda: ask(client)
        ).value

    async def step():
        await anext(steps)

    steps, own = fixture(), contextvars.Context()
    with asyncio.Runner() as runner:
        runner.run(step(), context=own)
        copied = own.copy()
        with pytest.raises(openai.BadRequestError):
            copied.run(ask, client)
        with pytest.raises(BudgetExceeded):
            runner.run(step(), context=own)
        assert contextvars.Context().run(the_next_test, runner) == ("Done.", "Done.")


def leftover(budget, work=lambda: None, **options):
    """A context as a worker keeps it that was first started inside a run."""
    kept = []
    budget.run(lambda: (kept.append(contextvars.copy_context()), work()), **options)
    return kept[0]


@pytest.mark.parametrize(
    "work", [lambda: None, lambda: current_run().cancel()], ids=["complete", "cancelled"]
)
def test_a_new_run_does_not_nest_in_one_that_is_over(provider, client, work):
    worker = leftover(Budget(model_calls=0), work)
    assert worker.run(THREE.run, lambda: ask(client)).status == "complete"


def test_what_a_stopped_run_left_behind_cannot_spend_unless_it_names_its_own_tenant(provider, client, url):
    worker = leftover(Budget(model_calls=0, store=url), lambda: ask(client), tenant="alice")
    assert worker.run(THREE.run, lambda: ask(client)).status == "incomplete"
    with pytest.raises(openai.BadRequestError):
        worker.run(ask, client)
    assert provider.bill.calls == 0
    assert worker.run(Budget(store=url).run, lambda: ask(client), tenant="bob").status == "complete"
    assert {each.tenant: each.spent.model_calls for each in open_store(url).tenants()}.get("alice", 0) == 0


def test_a_new_run_still_nests_in_the_open_run_above_one_that_is_over(provider, client):
    def agent():
        worker = leftover(Budget())
        for _ in range(9):
            worker.run(Budget().run, lambda: ask(client))

    provider.script = never_finishes()
    assert (THREE.run(agent).status, provider.bill.calls) == ("incomplete", 3)


def is_in_a_run():
    return current_run() is not None


def test_a_stream_that_outlives_its_run_and_is_cut_amends_the_record(provider, client, url):
    provider.script = verbose()
    with Budget(usd=0.01, store=url).start() as run:
        stream = client.chat.completions.create(model="gpt-4o", messages=HI, stream=True)
    assert run.outcome.status == "complete"
    with pytest.raises(BudgetExceeded):
        list(stream)
    record = open_store(url).run(run.run_id)
    assert (run.outcome.status, record.status, record.stop.bound) == ("incomplete", "incomplete", "usd")


def test_a_task_that_is_cancelled_as_its_run_starts_is_recorded_as_cancelled(url):
    async def main():
        task = asyncio.create_task(Budget(store=url).arun(lambda: asyncio.sleep(30), caps=[Cap("all")]))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert [run.status for run in open_store(url).runs()] == ["cancelled"]


def test_a_thread_can_use_a_store_after_the_main_thread_has_ended(url):
    program = f"""
        import asyncio, threading, loopbound
        budget = loopbound.Budget(store={url!r})
        budget.run(int)

        def work():
            threading.main_thread().join()
            print(asyncio.run(budget.arun(lambda: asyncio.sleep(0))).status)

        threading.Thread(target=work).start()
    """
    assert python(program) == "complete"


def test_gevent_may_patch_before_loopbound_is_imported():
    program = """
        import gevent.monkey
        gevent.monkey.patch_all()
        import loopbound, queue, threading
        seen = queue.Queue()
        def work():
            threading.Thread(target=lambda: seen.put(loopbound.current_run().run_id)).start()
            return seen.get(timeout=20)
        outcome = loopbound.Budget().run(work)
        print(outcome.value == outcome.run_id)
    """
    assert python(program) == "True"


def test_a_library_that_patched_thread_start_first_may_call_run_as_a_method():
    """As Sentry's default integration does."""
    program = """
        import loopbound, threading
        start = threading.Thread.start
        def traced(self):
            unbound = getattr(self.run, "__func__", self.run)
            self.run = lambda: unbound(threading.current_thread())
            start(self)
        threading.Thread.start = traced
        with loopbound.Budget().start() as run:
            thread = threading.Thread(target=lambda: print(loopbound.current_run().run_id == run.run_id))
            thread.start()
            thread.join()
    """
    assert python(program) == "True"


def test_gevent_may_patch_after_loopbound_is_imported():
    program = """
        import loopbound, gevent.monkey, time
        gevent.monkey.patch_all()
        budget = loopbound.Budget(seconds=0.5)
        nap = loopbound.bounded_tool(lambda seconds: time.sleep(seconds))
        print(budget.run(lambda: nap(0.01)).status, budget.run(lambda: nap(600)).stop.bound)
    """
    assert python(program) == "complete seconds"
