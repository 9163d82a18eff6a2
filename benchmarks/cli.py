"""Time and memory of each command on a store of 100,000 runs, beside a bare read of the same rows.

    python benchmarks/cli.py [--runs N] [--rounds N]

Each figure is the best of its rounds, for a whole process with its bytecode cached. Exits with 1 if a
command takes over 2 s or 200 MB.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing

MOST_SECONDS, MOST_MB = 2, 200
DAYS, STEPS, LIVE = 14, 10, 300
SEED = """
from loopbound import Budget, Cap, ToolRule, bounded_model, bounded_tool
Budget().run(bounded_model(lambda: "Done."), run_id="seed", tenant="tenant-1", caps=[Cap("seed")])
for n in range({paused}):
    asks = Budget(tools={{"*": ToolRule(approve=True)}})
    assert asks.run(bounded_tool(lambda: None), run_id=f"paused-{{n}}").status == "paused"
"""
SPEND = """INSERT INTO loopbound_spend
    SELECT CAST(started / 86400 AS INTEGER) AS day, min(r.id) || m.value, tenant, name, m.value, count(*),
        3000 * count(*), 1000 * count(*), 100 * count(*), sum(json_extract(spent, '$[5]')) / 3, 0, 0
    FROM loopbound_runs r, json_each('["gpt-5", "gpt-5-mini", "claude-sonnet-5"]') m WHERE tenant IS NOT NULL
    GROUP BY day, tenant, name, m.value"""
BARE = "import sqlite3\nfor _ in sqlite3.connect('store.db').execute('SELECT * FROM loopbound_runs'): pass"


def copy(connection: sqlite3.Connection, table: str, key: str, changes: list[str], rows: object) -> None:
    """Insert the seed's row again for each of `rows`, which give the columns in `changes`."""
    others = [row[1] for row in connection.execute(f"PRAGMA table_info({table})") if row[1] not in changes]
    seed = connection.execute(f"SELECT {', '.join(others)} FROM {table} WHERE {key} = 'seed'").fetchone()
    columns = [*changes, *others]
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    connection.executemany(sql, ((*row, *seed) for row in rows))


def fill(count: int) -> None:
    """Copies of a real run: 8 names, 500 tenants, a task and a cap each, 4% stopped, a long tail of spend.

    One run in ten has an estimated charge, 300 are live, and each calls three models.
    """
    dice, now = random.Random(1), time.time()
    stop = json.dumps({"bound": "model_calls", "limit": 25, "used": 25, "detail": "Stopped."})

    def run(n: int) -> tuple[object, ...]:
        run_id = f"{dice.getrandbits(128):032x}" if n != count // 2 else "f" * 32
        started = now - DAYS * 86_400 * (1 - n / count)
        is_cut = dice.random() < 0.04
        calls = 25 if is_cut else min(24, 1 + int(dice.expovariate(0.25)))
        tokens = calls * dice.randint(500, 4000)
        spent = json.dumps([calls, calls, tokens - 100, 100, tokens, tokens * 2_500_000])
        about = f"name-{dice.randrange(8)}", f"tenant-{dice.randrange(500)}", f"Answer ticket {n}"
        ending = ("incomplete", "model_calls", stop) if is_cut else ("complete", None, None)
        ending = ("running", None, None) if n >= count - LIVE else ending
        return run_id, run_id, started, started + 9, *about, *ending, calls * dice.random(), spent

    runs = [run(n) for n in range(count)]
    columns = ["id", "root_id", "started", "seen", "name", "tenant", "task", "status", "bound", "stop"]
    steps = ((f"{row[0]}-{n}", row[0]) for row in runs for n in range(STEPS))
    with closing(sqlite3.connect("store.db")) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        connection.execute("UPDATE loopbound_steps SET state = 'settled', estimated = 0, claim = NULL")
        copy(connection, "loopbound_runs", "id", [*columns, "seconds", "spent"], runs)
        copy(connection, "loopbound_steps", "run_id", ["id", "run_id"], steps)
        chats = ((row[0], f"chat:{n}", row[-1]) for n, row in enumerate(runs))
        copy(connection, "loopbound_accounts", "key", ["id", "key", "spent"], chats)
        connection.execute("UPDATE loopbound_runs SET lease = ? WHERE status = 'running'", (now + 86_400,))
        connection.execute(
            "UPDATE loopbound_steps SET state = 'unconfirmed', estimated = 1 WHERE rowid % 100 = 0"
        )
        connection.execute(SPEND)


def measure(*arguments: str) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak MB."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) > ("check" in arguments):
        raise SystemExit(f"{' '.join(arguments)} failed.")
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - start, used.ru_utime + used.ru_stime, megabytes


def commands(turn: int) -> dict[str, str]:
    return {
        "--version": "--version",
        "runs": "runs",
        "runs, a filter that nothing matches": "runs --tenant nobody",
        "show, by a short id": "show ffffffffff",
        "stop": f"stop paused-{3 * turn}",
        "approvals": "approvals",
        "approve": f"approve paused-{3 * turn + 1}",
        "deny": f"deny paused-{3 * turn + 2}",
        "tenants": "tenants",
        "tenants --json": "tenants --json",
        "tenants unconfirmed": "tenants unconfirmed",
        "tenants unconfirmed --json": "tenants unconfirmed --json",
        "watch --once": "watch --once",
        "spend": "spend",
        "spend, by tenant, model and day, as CSV": "spend --by tenant,model,day --csv",
        "spend, by all four, as JSON": "spend --by tenant,model,day,name --json",
        "show --html": "show ffffffffff --html run.html",
        "tenants freeze": "tenants freeze tenant-1",
        "suggest": "suggest",
        "check": "check",
        "report": "report --html report.html",
        "prune, of one hour's runs": f"prune --before {DAYS * 24 - 1 - turn}h",
    }


def main(runs: int, rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(LOOPBOUND_STORE="sqlite:///store.db", PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        subprocess.run(
            [sys.executable, "-c", SEED.format(paused=3 * rounds)], check=True, capture_output=True
        )
        # In a process of its own, because a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, SCRIPT, "--fill", "--runs", str(runs)], check=True)
        measure("-m", "loopbound", "runs")
        results: dict[str, list[tuple[float, float, float]]] = {}
        for turn in range(rounds):
            results.setdefault("a bare read of every run's row", []).append(measure("-c", BARE))
            for name, command in commands(turn).items():
                results.setdefault(name, []).append(measure("-m", "loopbound", *command.split()))
    best = {name: [min(figures) for figures in zip(*each, strict=True)] for name, each in results.items()}
    bare = next(iter(best.values()))[1]
    print("| command | seconds | CPU seconds | CPU over the bare read | MB |\n|---|---|---|---|---|")
    for name, (seconds, cpu, megabytes) in best.items():
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {cpu / bare:.1f} | {megabytes:.0f} |")
    return any(seconds > MOST_SECONDS or megabytes > MOST_MB for seconds, _, megabytes in best.values())


SCRIPT = os.path.abspath(__file__)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fill", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.exit(fill(options.runs) if options.fill else main(options.runs, options.rounds))
