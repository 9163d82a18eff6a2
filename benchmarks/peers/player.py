"""One guard in one trial: call the model until the guard refuses. Prints how that ended, as JSON."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from benchmarks.peers.guards import GUARDS, NotRun
from benchmarks.peers.offline import stay_offline
from benchmarks.peers.trials import PATIENCE, TRIALS


def finish(**result):
    print(json.dumps(result), flush=True)
    os._exit(0)  # a thread may still hang in its call


def play(guard, trial):
    with guard(trial) as (ask, refusal), ThreadPoolExecutor(trial.threads) as pool:
        ready = threading.Barrier(trial.threads)

        def work():
            ready.wait()
            with suppress(refusal):
                while True:
                    ask()

        start = time.monotonic()
        if trial.seconds:
            threading.Timer(PATIENCE, finish, kwargs={"note": f"still waiting at {PATIENCE} s"}).start()
        others = [pool.submit(work) for _ in range(trial.threads - 1)]
        work()
        for other in others:
            other.result()
    return time.monotonic() - start


if __name__ == "__main__":
    stay_offline()
    try:
        finish(seconds=play(GUARDS[sys.argv[1]][1], TRIALS[sys.argv[2]]))
    except NotRun as why:
        finish(note=str(why))
