"""What a program works with: a model that follows the plan, a server of its own, and its tools."""

import asyncio
import base64
import contextlib
import contextvars
import functools
import json
import re
import sqlite3
import struct
import threading
import urllib.request
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import openai

from loopbound.testing import Reply
from tests.twin.plan import ASIDE, LOST, OWN_POSTS, prose

customer = contextvars.ContextVar("customer", default=None)
last_tool = contextvars.ContextVar("last_tool", default=None)
HELPER_FAILED = "The helper gave up."


class Model:
    """The provider's script. It finds its place from the request, so their order does not matter."""

    def __init__(self, plan):
        self.jobs = {each.name: each for job in plan.jobs for each in (job, *job.helpers)}
        self.tries, self.lock = Counter(), threading.Lock()
        self.answered, self.lost, self.cut = [], [], []

    def job_of(self, request):
        return self.jobs[re.search(r"\[job ([\d.]+)\]", request.text)[1]]

    def __call__(self, request):
        job = self.job_of(request)
        if ASIDE in request.text:
            self.answered.append(request)
            return Reply("Noted.")
        at = min(request.tool_turns, len(job.steps) - 1) if request.tools else -1
        step = job.steps[at]
        with self.lock:
            tries = self.tries[job.name, at]
            self.tries[job.name, at] += 1
        reply = step.mishaps[tries] if tries < len(step.mishaps) else step.reply
        if reply in LOST:
            self.lost.append(request)
        elif reply is step.reply:
            self.answered.append(request)
        if request.cap and request.cap <= reply.reasoning_tokens + len(reply.text.encode()) // 4:
            self.cut.append(request)
        return reply


@contextlib.contextmanager
def own_server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, self.rfile.read(int(self.headers["content-length"])).decode()))
            self.send_response(201)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"id": 17, "status": "created"}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@functools.cache
def png(number):
    """A 1280 by 720 picture of some 25 kB."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    random = Random(number)
    rows = b"".join(b"\0" + random.randbytes(32) + bytes(128) for _ in range(720))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1280, 720, 1, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def in_base64(picture):
    return base64.b64encode(picture).decode()


def data_url(picture):
    return "data:image/png;base64," + in_base64(picture)


def running_task():
    with contextlib.suppress(RuntimeError):
        return asyncio.current_task()


class Desk:
    """One try at a job: its tools, and what they notice of where they run. Make it where the job starts."""

    def __init__(self, job, driver, server, places):
        self.job, self.driver, self.server, self.places = job, driver, server, places
        self.pictures = [png(100 + n) for n in range(job.images)]
        self.thread, self.task = threading.current_thread(), running_task()
        self.database, self.local, self.uses = sqlite3.connect(":memory:"), threading.local(), Counter()
        self.local.transaction = "open"
        customer.set(f"customer {job.name}")
        last_tool.set(None)

    def close(self):
        self.places.append((self.job.name, "afterwards", customer.get(), last_tool.get()))
        self.database.close()

    def note_place(self, name):
        thread, task = threading.current_thread(), running_task()
        # Which of a pool's workers gets a job is chance, and under a deadline each has a stand-in.
        on = "the job's thread" if thread is self.thread else re.sub(r"[\d_]+| \(stand-in\)", "", thread.name)
        within = task and ("the job's task" if task is self.task else "another task")
        self.places.append((self.job.name, name, on, within, customer.get()))
        self.uses[name] += 1
        last_tool.set("set by a tool")

    def tools(self, *, may_be_async=True):
        return [self.tool(name, may_be_async and self.job.async_tools) for name in self.job.tool_names]

    def tool(self, name, is_async):
        def plain(query: str):
            self.note_place(name)
            return getattr(self, name)(query)

        async def awaited(query: str):
            await asyncio.sleep(0)
            if name != "delegate":
                return plain(query)
            self.note_place(name)
            with self.helper(query) as desk:
                return str((await self.driver.arun(desk, None))[0])
            return HELPER_FAILED

        tool = awaited if is_async else plain
        tool.__name__ = tool.__qualname__ = name
        tool.__doc__ = f"Use this to {name}."
        return tool

    @contextlib.contextmanager
    def helper(self, query):
        """A lone helper's error goes on up. With two, chance would decide the error and the other's work."""
        desk = Desk(self.job.helpers[int(query)], self.driver, self.server, self.places)
        try:
            yield desk
        except Exception as error:
            if sum(call.name == "delegate" for step in self.job.steps for call in step.reply.calls) == 1:
                raise
            self.places.append((desk.job.name, "failed", type(error).__name__, str(error)))
        finally:
            desk.close()

    def delegate(self, query):
        with self.helper(query) as desk:
            return str(self.driver.run(desk, None)[0])
        return HELPER_FAILED

    def read(self, query):
        return prose(Random(query), 80)

    def download(self, query):
        return prose(Random(query), int(query))

    def save(self, query):
        return "ok"

    def scroll(self, query):
        return self.driver.with_picture("Scrolled.", png(self.uses["scroll"]), self.job.api)

    def fetch(self, query):
        return f"Error: 403 Forbidden for {query}"

    def test(self, query):
        return "1 failed, 12 passed" if self.uses["test"] < 4 else "13 passed"

    def progress(self, query):
        return json.dumps({"state": "running", "rows_done": 200 * self.uses["progress"]})

    def poll(self, query):
        return "pending" if self.uses["poll"] < 3 else "finished"

    def search(self, query):
        return "No results."

    def summarise(self, query):
        def ask(part):
            messages = [{"role": "user", "content": self.job.aside(prose(Random(part), 300))}]
            return (
                client.chat.completions.create(model="gpt-5-mini", messages=messages)
                .choices[0]
                .message.content
            )

        with openai.OpenAI() as client, ThreadPoolExecutor(3) as pool:
            return " ".join(pool.map(ask, range(int(query))))

    def embed(self, query):
        with openai.OpenAI() as client:
            texts = [prose(Random(part), int(query)) for part in range(8)]
            return str(len(client.embeddings.create(model="text-embedding-3-small", input=texts).data))

    def divide(self, query):
        return str(12 / int(query))

    def book(self, query):
        try:
            self.database.execute("select ?", [query])
        except sqlite3.ProgrammingError:
            return f"The database is out of reach for {query}."
        return f"Booked {query} in the {self.local.transaction} transaction."

    def post(self, query):
        path, body = OWN_POSTS[int(query)]
        if self.job.pick(True, False):
            with openai.DefaultHttpxClient() as client:
                return client.post(self.server.url + path, json=body).text
        request = urllib.request.Request(self.server.url + path, json.dumps(body).encode())
        request.add_header("content-type", "application/json")
        with urllib.request.urlopen(request) as response:
            return response.read().decode()
