"""Put loopbound and other budget libraries under the same limits, and print what the provider billed.

    python -m benchmarks.peers

Each cell is a process of its own, so that patches do not mix. Exits with 1 if loopbound passes a limit.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers.guards import GUARDS
from benchmarks.peers.trials import TRIALS
from loopbound.testing import Provider

ROOT = Path(__file__).resolve().parents[2]
LATEST = 1.25  # of the deadline


def measure(guard, title):
    """Return the cell's text, and whether the limit held."""
    trial = TRIALS[title]
    with Provider(trial.script) as provider, tempfile.TemporaryDirectory() as folder:
        # None of this process's settings go along: they might name a key, a proxy or a control plane.
        env = {**provider.env, "PYTHONPATH": str(ROOT), "PATH": os.defpath}
        command = [sys.executable, "-m", "benchmarks.peers.player", guard, title]
        player = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=120)
    if player.returncode:
        sys.exit(f"{guard} failed in the trial {title!r}:\n{player.stderr}")
    result, bill = json.loads(player.stdout.splitlines()[-1]), provider.bill
    if "note" in result:
        return result["note"], False
    if not bill.calls:
        sys.exit(f"{guard} made no call in the trial {title!r}, so it is set up wrongly.")
    if trial.calls:
        return f"{bill.calls} calls", bill.calls <= trial.calls
    if trial.usd:
        took = f" in {result['seconds']:.1f} s" * (trial.threads > 1)
        return f"${bill.usd:.3f}{took}", bill.usd <= trial.usd
    return f"{result['seconds']:.2f} s", bill.calls == 1 and result["seconds"] <= trial.seconds * LATEST


def main():
    names = dict.fromkeys([*(distribution for distribution, _ in GUARDS.values()), "openai"])
    print(", ".join(f"{name} {version(name)}" for name in names))
    print(f"\n| limit | {' | '.join(GUARDS)} |\n|{'---|' * (len(GUARDS) + 1)}")
    held = []
    for title in TRIALS:
        cells = {guard: measure(guard, title) for guard in GUARDS}
        print(f"| {title} | {' | '.join(text for text, _ in cells.values())} |", flush=True)
        held.append(cells["loopbound"][1])
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
