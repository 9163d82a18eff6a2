"""Run a plan through a driver, and keep all that its user or its provider could notice."""

import asyncio
import contextlib
import contextvars
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from loopbound.testing import Bill
from tests.twin.world import Desk, Model


class Driver:
    """One framework or SDK. `run` and `arun` do a desk's job, and return its answer, then all they saw."""

    apis = ("chat",)
    adapter = None

    def run(self, desk, adapter):
        with ThreadPoolExecutor(1, "bridge") if desk.task else contextlib.nullcontext() as bridge:
            work = self.arun(desk, adapter)
            return bridge.submit(asyncio.run, work).result() if bridge else asyncio.run(work)

    def has_own_limit(self, job):
        """Whether the job may end at a limit of the framework's."""
        return bool(job.limit)

    def streams_left(self, model):
        """The requests whose streams were not read to their end."""
        return []

    def with_picture(self, text, picture, api):
        """A tool's result that shows a picture. Where there is none such, it describes it."""
        return f"{text} The page has {sum(picture)} dots."


@dataclass
class Trace:
    model: Model
    results: dict = field(default_factory=dict)
    """For each job, what each try returned or raised."""
    places: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    others: list = field(default_factory=list)
    posts: list = field(default_factory=list)
    bill: Bill = field(default_factory=Bill)
    seconds: float = 0


class Program:
    def __init__(self, plan, driver, provider, server, budget=None):
        self.plan, self.driver, self.provider, self.server = plan, driver, provider, server
        self.trace = Trace(Model(plan))
        line = plan.line if driver.adapter else "block"
        self.block = budget if line != "adapter" else None
        self.adapter = None
        if budget and line != "block":
            self.adapter = driver.adapter(budget if line == "adapter" else None)

    def run(self):
        trace, provider, began = self.trace, self.provider, time.monotonic()
        provider.script = trace.model
        provider.reset()
        self.server.posts = trace.posts
        try:
            if self.plan.schedule in ("loop", "tasks"):
                asyncio.run(self.on_a_loop())
            elif self.plan.schedule == "thread":
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(self.on_threads).result()
            else:
                contextvars.copy_context().run(self.on_threads)
        except Exception as error:
            trace.results["the block"] = [error]
        trace.requests, trace.others, trace.bill = provider.requests, provider.other_requests, provider.bill
        trace.seconds = time.monotonic() - began
        return trace

    def on_threads(self):
        with self.block.start() if self.block else contextlib.nullcontext(), ThreadPoolExecutor(4) as pool:
            each = pool.map if self.plan.schedule == "pool" else map
            list(each(self.do, range(len(self.plan.jobs))))

    async def on_a_loop(self):
        async with self.block.start() if self.block else contextlib.nullcontext():
            numbers = range(len(self.plan.jobs))
            if self.plan.schedule == "tasks":
                await asyncio.gather(*map(self.ado, numbers))
            else:
                for number in numbers:
                    await self.ado(number)

    def do(self, number):
        for _ in range(self.plan.tries):
            with self.a_try(number) as (desk, results):
                return results.append(self.driver.run(desk, self.adapter))
        return None

    async def ado(self, number):
        for _ in range(self.plan.tries):
            with self.a_try(number) as (desk, results):
                return results.append(await self.driver.arun(desk, self.adapter))
        return None

    @contextlib.contextmanager
    def a_try(self, number):
        results = self.trace.results.setdefault(number, [])
        desk = Desk(self.plan.jobs[number], self.driver, self.server, self.trace.places)
        try:
            yield desk, results
        except Exception as error:
            results.append(error)
        finally:
            desk.close()
