"""On Python 3.11, Python code that a collection runs inside `sys._current_frames` can hang the process."""

import gc
import subprocess
import sys
import threading

import pytest

from loopbound.state import collector

PROGRAM = """
import gc, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from loopbound import Budget, bounded_model

def start_a_thread():
    thread = threading.Thread(target=time.sleep, args=[0])
    thread.start()
    thread.join()

def profile():
    sys._current_frames()

def ask_from_a_pool():
    "The job has no line of the program's on its stack, so its place is looked for on the run's thread."
    pool.submit(bounded_model(str), time.monotonic()).result()

def keep_doing(step):
    while time.monotonic() < until:
        step()

with Budget(model_calls=None, repeats=None).start(), ThreadPoolExecutor(4) as pool:
    bounded_model(str)("Import all that a call needs.")
    if sys.argv[1] == "ask_from_a_pool":
        gc.callbacks.append(lambda *_: time.sleep(0))  # as a finalizer may
    sys.setswitchinterval(1e-6)
    gc.set_threshold(1, 10**6, 10**6)
    until = time.monotonic() + 1
    steps = [start_a_thread, start_a_thread, *[globals()[sys.argv[1]]] * 2]
    threads = [threading.Thread(target=keep_doing, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
print(gc.isenabled())
"""


@pytest.mark.parametrize("step", ["profile", "ask_from_a_pool"])
def test_a_busy_program_with_many_threads_does_not_hang(step):
    result = subprocess.run([sys.executable, "-c", PROGRAM, step], capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_a_collector_that_the_program_switched_off_stays_off():
    gc.disable()
    try:
        assert collector.top_frame(threading.get_ident())
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_only_the_thread_that_collects_is_in_a_finalizer():
    class Garbage:
        def __del__(self):
            other = threading.Thread(target=lambda: seen.append(collector.is_collecting()))
            other.start()
            other.join()
            seen.append(collector.is_collecting())

    collector.watch()
    seen, garbage = [], Garbage()
    garbage.cycle = garbage
    del garbage
    gc.collect()
    assert (seen, collector.is_collecting()) == ([False, True], False)
