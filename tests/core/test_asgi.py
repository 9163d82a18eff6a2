"""A FastAPI service behind BudgetMiddleware, served by uvicorn."""

import asyncio
import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import openai
import pytest
import uvicorn
from fastapi import BackgroundTasks, FastAPI, WebSocket
from fastapi.datastructures import Headers
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from loopbound import Budget, Cap, StoreError, bounded_tool, current_run, open_store
from loopbound.asgi import BudgetMiddleware
from loopbound.testing import Reply, never_finishes
from tests.core.agents import HI, aask, aforever, ask, tool_loop
from tests.stores.agents import until

ONE_A_DAY = [Cap("user", model_calls=1, period="day")]


def tenant_of(scope):
    return Headers(scope=scope).get("x-tenant")


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def app(client, aclient):
    app = FastAPI()

    async def words():
        async for chunk in await aclient.chat.completions.create(model="gpt-4o", messages=HI, stream=True):
            yield chunk.choices[0].delta.content or ""

    def sync_words():
        for chunk in client.chat.completions.create(model="gpt-4o", messages=HI, stream=True):
            yield chunk.choices[0].delta.content or ""

    @app.get("/async")
    async def answer():
        return await aask(aclient)

    @app.get("/swallowed")
    async def swallow():
        with contextlib.suppress(Exception):
            return await aask(aclient)

    @app.websocket("/socket")
    async def talk(socket: WebSocket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text(await aask(aclient))

    app.get("/health")(lambda: "ok")
    app.get("/sync")(lambda: ask(client))
    app.get("/stream")(lambda: StreamingResponse(words()))
    app.get("/sync-stream")(lambda: StreamingResponse(sync_words()))
    app.words = words
    return app


@pytest.fixture
def serve(url):
    """Starts uvicorn on `app` behind the middleware, and returns a client of it."""

    def serve(app, budget=None, **options):
        if options.pop("added", False):
            app.add_middleware(BudgetMiddleware, budget=budget or Budget(store=url), **options)
        else:
            app = BudgetMiddleware(app, budget=budget or Budget(store=url), **options)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="websockets-sansio"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 10)
        stack.callback(setattr, server, "should_exit", True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return stack.enter_context(httpx.Client(base_url=address, timeout=30))

    with contextlib.ExitStack() as stack:
        yield serve


def ended_runs(url, number):
    """A run is closed just after its response has gone."""

    def ended():
        with contextlib.suppress(StoreError):  # the first run has yet to create it
            runs = open_store(url).runs()
            return len(runs) == number and all(run.status != "running" for run in runs) and runs

    return until(ended, 10)


def server_errors(caplog):
    """An earlier test's async client, collected now, fails to close on its own closed loop."""
    errors = [record for record in caplog.records if record.levelname == "ERROR"]
    return [record for record in errors if "AsyncClient.aclose()" not in record.getMessage()]


@pytest.mark.parametrize("added", [False, True], ids=["around", "added"])
def test_each_kind_of_endpoint_gets_a_run_and_then_a_429(app, serve, provider, url, added, caplog):
    provider.script = "Hello there."
    paths = ["/async", "/sync", "/stream", "/sync-stream", "/swallowed"]
    service = serve(app, caps=lambda scope: [Cap(scope["path"], model_calls=1, period="day")], added=added)
    for path in paths:
        assert "Hello there." in service.get(path).raise_for_status().text
        refused = service.get(path)
        assert refused.status_code == 429, path
        resets_at = datetime.fromisoformat(refused.json()["resets_at"])
        assert resets_at.timestamp() % 86_400 == 0
        assert int(refused.headers["retry-after"]) == pytest.approx(
            resets_at.timestamp() - time.time(), abs=30
        )
        assert "usage limit" in refused.json()["detail"] and path not in refused.text
    assert provider.bill.calls == 5
    assert sorted(run.status for run in ended_runs(url, 10)) == ["complete"] * 5 + ["incomplete"] * 5
    assert not server_errors(caplog)


def test_tenants_that_ask_at_once_each_get_their_own_cap(app, serve, provider, url):
    async def plan(scope):
        await asyncio.sleep(0)
        return [Cap(f"plan:{tenant_of(scope)}", model_calls={"free": 2, "paid": 5}[tenant_of(scope)])]

    service, tenants = serve(app, tenant=tenant_of, caps=plan), ["free", "paid"] * 6
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda name: service.get("/async", headers={"x-tenant": name}), tenants))
    served = sorted(name for name, reply in zip(tenants, replies, strict=True) if reply.is_success)
    assert (served, provider.bill.calls) == (["free"] * 2 + ["paid"] * 5, 7)
    assert sum(run.usage.usd for run in ended_runs(url, 12)) == provider.bill.usd


def test_a_refusal_that_the_apps_handler_made_a_500_is_a_429_with_its_cors_headers(app, serve):
    app.add_exception_handler(openai.APIError, lambda _, error: JSONResponse(str(error), 500))
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    refused = serve(app, Budget(model_calls=0)).get("/async", headers={"origin": "http://localhost"})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (429, "*")
    assert "retry-after" not in refused.headers and "Budget" not in refused.text


def test_a_stop_of_a_run_inside_the_request_is_a_429_unless_the_endpoint_handles_it(app, serve, client, url):
    @app.get("/raised")
    def raised():
        with Budget(model_calls=0).start():
            ask(client)

    app.get("/handled")(lambda: Budget(model_calls=0).run(lambda: ask(client)).status)
    service = serve(app)
    assert (service.get("/raised").status_code, service.get("/handled").json()) == (429, "incomplete")


def test_an_app_that_knows_of_the_stop_keeps_its_own_answer(app, serve, client):
    @app.get("/own")
    def own(status: int, marked: bool = False):
        with contextlib.suppress(openai.BadRequestError):
            ask(client)
        return JSONResponse("From the cache.", status, {"x-loopbound-status": "incomplete"} if marked else {})

    service = serve(app, caps=ONE_A_DAY)
    service.get("/sync")
    for params in ({"status": 402}, {"status": 200, "marked": True}):
        reply = service.get("/own", params=params)
        assert (reply.status_code, reply.json()) == (params["status"], "From the cache.")
        assert "retry-after" in reply.headers


def test_a_wrap_ups_answer_is_delivered_and_marked(app, serve, provider):
    provider.script = never_finishes()
    app.get("/agent")(lambda: tool_loop()())
    reply = serve(app, Budget(model_calls=3, on_limit="wrap_up")).get("/agent")
    assert (reply.status_code, reply.headers["x-loopbound-status"], provider.bill.calls) == (
        200,
        "incomplete",
        3,
    )


def test_the_apps_own_errors_stay_its_own(app, serve, client, url):
    app.get("/bug")(lambda: ask(client) + 1)
    reply = serve(app).get("/bug")
    assert (reply.status_code, reply.text) == (500, "Internal Server Error")
    assert ended_runs(url, 1)[0].status == "failed"


def test_an_endpoint_that_swallows_every_refusal_is_ended(app, serve, aclient, provider):
    app.get("/loop")(aforever(lambda: aask(aclient)))
    reply = serve(app, Budget(model_calls=2)).get("/loop")
    assert (reply.status_code, provider.bill.calls) == (429, 2)


def test_a_request_that_calls_nothing_leaves_no_trace_and_needs_no_tenant(
    app, serve, provider, url, tmp_path
):
    events = []
    service = serve(app, Budget(store=url, tenant_usd=1, on_event=events.append), tenant=tenant_of)
    assert (
        service.get("/health", headers={"x-tenant": "acme"}).json() == service.get("/health").json() == "ok"
    )
    assert (list(tmp_path.iterdir()), events) == ([], [])
    assert (service.get("/async").status_code, provider.bill.calls) == (500, 0)
    assert "needs tenant=" in ended_runs(url, 1)[0].stop.detail


def test_while_the_store_is_down_only_requests_that_make_a_call_get_a_503(app, serve, provider, tmp_path):
    app.get("/tool")(bounded_tool(lambda: "done", "tool"))
    service = serve(app, Budget(store=f"sqlite:///{tmp_path}/nowhere/store.db"), tenant="acme")
    codes = [service.get(path).status_code for path in ("/health", "/async", "/sync", "/stream", "/tool")]
    assert (codes, provider.bill.calls) == ([200, 503, 503, 503, 503], 0)


def test_first_calls_that_come_at_once_share_one_run(app, serve, client, aclient, provider, url):
    @app.get("/fan")
    async def fan():
        calls = [aask(aclient) for _ in range(4)] + [asyncio.to_thread(ask, client) for _ in range(4)]
        return await asyncio.gather(*calls)

    serve(app, Budget(store=url, repeats=None)).get("/fan").raise_for_status()
    assert ended_runs(url, 1)[0].usage.model_calls == provider.bill.calls == 8


def test_a_stop_after_the_first_chunk_breaks_off_the_response(app, serve, provider):
    async def twice():
        for _ in range(2):
            async for word in app.words():
                yield word

    app.get("/twice")(lambda: StreamingResponse(twice()))
    with pytest.raises(httpx.RemoteProtocolError):
        serve(app, caps=ONE_A_DAY).get("/twice")
    assert provider.bill.calls == 1


def test_a_stream_that_waits_for_room_in_vain_still_gets_its_429(app, serve, provider):
    provider.script = lambda request: Reply("Done.", output_tokens=request.cap - 1, delay=1.5)
    provider.counting = False  # or the first call would leave room for a few words
    service = serve(app, caps=[Cap("user", tokens=5000)])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(service.get, "/async")
        until(lambda: provider.bill.calls)
        assert (service.get("/stream").status_code, first.result().status_code) == (429, 200)


def test_a_chat_that_looks_something_up_before_its_model_call_still_gets_its_429(app, serve):
    async def chat():
        yield ""
        await asyncio.sleep(0.7)
        async for word in app.words():
            yield word

    app.post("/chat")(lambda: StreamingResponse(chat()))
    assert serve(app, Budget(model_calls=0)).post("/chat").status_code == 429


def test_the_deadline_counts_from_the_first_call_and_cuts_no_quiet_stream(app, serve, aclient):
    release = threading.Event()

    async def feed():
        await asyncio.to_thread(release.wait, 20)
        yield "news"

    @app.get("/hang")
    async def hang():
        await bounded_tool(asyncio.sleep)(0)
        await asyncio.sleep(60)

    app.get("/feed")(lambda: StreamingResponse(feed()))
    service = serve(app, Budget(seconds=0.2))
    with service.stream("GET", "/feed") as reply:  # its head comes although no chunk has
        assert service.get("/hang").status_code == 429
        release.set()
        assert reply.read() == b"news"


@pytest.mark.parametrize("path", ["/stream", "/sync-stream", "/paced"])
def test_a_client_that_leaves_cancels_its_run_and_ends_the_models_stream(app, serve, provider, url, path):
    async def paced():  # it is left while it is not reading
        async for word in app.words():
            yield word
            await asyncio.sleep(1)

    app.get("/paced")(lambda: StreamingResponse(paced()))
    provider.script, provider.stop_on_close = (
        Reply("word " * 600, output_tokens=9000, drip=0.1, chunks=600),
        True,
    )
    with serve(app, Budget(store=url, tenant_usd=5), tenant="acme").stream("GET", path) as reply:
        next(reply.iter_bytes())
    assert ended_runs(url, 1)[0].status == "cancelled"
    until(lambda: open_store(url).unconfirmed() and not open_store(url).tenants()[0].held.usd, 10)
    until(lambda: provider.bill.usd <= open_store(url).tenants()[0].spent.usd, 10)


def test_work_that_the_app_keeps_going_survives_its_client(app, serve, aclient, provider, url):
    provider.script, tasks = Reply("word " * 10, drip=0.05, chunks=10), []

    async def two_calls():
        return [await aask(aclient, stream=True) for _ in range(2)]

    async def progress():
        tasks.append(asyncio.create_task(two_calls()))
        while True:
            await asyncio.sleep(0.05)
            yield "." * provider.bill.calls

    app.get("/resumable")(lambda: StreamingResponse(progress()))
    with serve(app).stream("GET", "/resumable") as reply:
        next(reply.iter_bytes())
    until(tasks[0].done)
    assert tasks[0].result() == ["word " * 10] * 2
    assert open_store(url).runs()[0].usage.usd == provider.bill.usd


def test_background_work_is_charged_to_the_request(app, serve, aclient, provider, url):
    tasks = []

    async def later():
        await asyncio.sleep(0.2)
        await aask(aclient)

    @app.get("/background")
    async def background(work: BackgroundTasks):
        work.add_task(later)

    @app.get("/task")
    async def task():
        tasks.append(asyncio.create_task(later()))

    service = serve(app, caps=[Cap("user", model_calls=2)])
    for number, path in enumerate(["/background", "/task", "/background", "/task"], 1):
        assert service.get(path).status_code == 200
        ended_runs(url, number)
        until(lambda: all(task.done() for task in tasks))
    assert provider.bill.calls == 2 and isinstance(tasks[1].exception(), openai.BadRequestError)
    assert sum(run.usage.usd for run in open_store(url).runs()) == provider.bill.usd


def test_a_websocket_is_one_run_whose_default_deadline_rests_between_messages(app, serve, provider, url):
    service = serve(app, caps=[Cap("user", model_calls=2, period="day")])
    with connect(f"ws://127.0.0.1:{service.base_url.port}/socket", proxy=None) as socket:
        began = time.monotonic()
        for _ in range(2):
            socket.send("Hi")
            socket.recv(10)
            time.sleep(0.4)
        socket.send("Hi")
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(10)
    assert (closed.value.rcvd.code, provider.bill.calls) == (1008, 2)
    assert "try again from" in closed.value.rcvd.reason
    assert ended_runs(url, 1)[0].usage.seconds < time.monotonic() - began - 0.7


def test_lifespan_is_outside_any_run(serve):
    seen = []

    @contextlib.asynccontextmanager
    async def lifespan(app):
        seen.append(current_run())
        yield

    assert (serve(FastAPI(lifespan=lifespan)).get("/").status_code, seen) == (404, [None])


def test_two_middlewares_nest_and_a_request_never_joins_an_earlier_ones_run(app, provider, url):
    budget = Budget(store=url)
    stacked = BudgetMiddleware(BudgetMiddleware(app, budget, caps=ONE_A_DAY), budget, tenant=tenant_of)
    inner = httpx.AsyncClient(transport=httpx.ASGITransport(stacked), base_url="http://localhost")

    @app.get("/relay")
    async def relay():  # as when a server starts a request in the context of the one before it
        return (await inner.get("/async", headers={"x-tenant": "second"})).status_code

    assert asyncio.run(inner.get("/relay", headers={"x-tenant": "first"})).json() == 200
    assert [(run.tenant, run.usage.usd) for run in ended_runs(url, 1)] == [("second", provider.bill.usd)]


def test_a_budget_that_is_none_is_refused(app):
    with pytest.raises(TypeError, match="budget must be a Budget"):
        BudgetMiddleware(app, budget=None)
