"""Finalizers that start a task or use a queue, as HTTP clients' do, cannot crash the interpreter."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, contextlib, contextvars, gc, queue, loopbound

class Client:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        {finalizer}

async def main():
    variables = [contextvars.ContextVar(str(number)) for number in range(40)]
    for threshold in range(1, 12):
        gc.set_threshold(threshold, 10**6, 10**6)
        for step in range(200):
            Client()
            variables[step % 40].set([step])
        await asyncio.sleep(0)
    gc.collect()

print(asyncio.run(loopbound.Budget().arun(main)).status)
"""


@pytest.mark.parametrize(
    "finalizer",
    [
        "with contextlib.suppress(RuntimeError): asyncio.get_running_loop().create_task(asyncio.sleep(0))",
        "with contextlib.suppress(queue.Empty): queue.LifoQueue().get(block=False)",
    ],
    ids=["task", "queue"],
)
def test_a_finalizer_may_run_while_the_program_sets_a_context_variable(finalizer):
    command = [sys.executable, "-c", PROGRAM.format(finalizer=finalizer)]
    done = subprocess.run(command, env=os.environ | {"PYTHONMALLOC": "debug"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "complete\n"), done.stderr[-2000:]
