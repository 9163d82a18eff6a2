"""Measure one row. Each guard has a process and a provider of its own, and all start at the same moment."""

import asyncio
import logging
import multiprocessing
import os
import tempfile
import time
import warnings
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.healthy.guards import GUARDS
from benchmarks.healthy.works import works
from benchmarks.peers.offline import stay_offline
from loopbound.testing import Bill, Provider

# Importing a library patches nothing, so the processes can share the time that it takes.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__, "pydantic_ai.models.anthropic", "pydantic_ai.models.openai"])


class Cell(NamedTuple):
    answers: list
    seconds: float
    charged: object
    bill: Bill


async def warm_up(guard):
    """Load whatever loads at a first call, under a budget that is then thrown away."""
    await guard.run(lambda: guard.ask("Hello."))
    await guard.run(lambda: guard.ask("Hello again.", stream=not guard.work.model.startswith("claude")))


async def timed(make_guard, work, parent):
    await warm_up(make_guard(work._replace(usd="100")))
    guard = make_guard(work)
    parent.send("ready")
    parent.recv()
    start = time.monotonic()
    answers = await work.program(guard)
    seconds = time.monotonic() - start
    parent.send((answers, seconds, await guard.charged() if work.most_charged else None))


def play(name, title, seed, env, folder, parent):
    os.environ.clear()  # a setting might name a key, a proxy or a control plane
    os.environ.update(env)
    os.chdir(folder)
    stay_offline()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    asyncio.run(timed(GUARDS[name], works(seed)[title], parent))


def measure(title, seed, names):
    """Gives each guard's Cell. If a process fails, it prints why and this raises EOFError."""
    providers, pipes = {}, {}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for name in names:
            provider = providers[name] = stack.enter_context(Provider(caching=True, stop_on_close=True))
            pipes[name], theirs = processes.Pipe()
            player = processes.Process(target=play, args=(name, title, seed, provider.env, folder, theirs))
            player.start()
            stack.callback(player.kill)
            theirs.close()
        for name in names:
            pipes[name].recv()
            providers[name].reset()
            providers[name].script = works(seed)[title].script
        for pipe in pipes.values():
            pipe.send("go")
        return {name: Cell(*pipes[name].recv(), providers[name].bill) for name in names}
