"""Do healthy work with no guard and under each library, and print the time and the provider's bill.

    python -m benchmarks.healthy [--seed N] [--no-peers] [WORDS ...]

WORDS pick the rows whose titles have them. Exits with 1 if loopbound misses a target.
"""

import argparse
import sys
from decimal import Decimal
from importlib.metadata import version
from operator import eq

from benchmarks.healthy.cells import measure
from benchmarks.healthy.guards import GUARDS
from benchmarks.healthy.works import works

MOST_TIME, MOST_MONEY = 1.2, Decimal("1.03")
VERSIONS = ["runbound", "pydantic-ai-harness", "pydantic-ai-slim", "openai", "anthropic"]


def ratios(cell, bare):
    return cell.seconds / bare.seconds, cell.bill.usd / bare.bill.usd


def text(work, cell, bare):
    if cell is None:
        return "never refused; not run"
    if work.least_billed:
        return f"${cell.bill.usd:.3f}"
    if cell is bare:
        return f"{cell.seconds:.1f} s, ${cell.bill.usd:.3f}"
    if cell.answers != bare.answers:
        same = sum(map(eq, cell.answers, bare.answers))
        return f"**{same} of {len(bare.answers)} answers**, ${cell.bill.usd:.3f}"
    time, money = ratios(cell, bare)
    charged = f"; charged ${cell.charged:.3f}" if work.most_charged else ""
    rejected = f"; {count} rejected" if (count := cell.bill.failed - bare.bill.failed) else ""
    return f"{time:.2f}, {float(money - 1):+z.1%}{charged}{rejected}"


def misses(work, cell, bare):
    met = {"the cap": cell.bill.usd <= Decimal(work.usd)}
    if work.least_billed:
        met["use of the cap"] = cell.bill.usd >= work.least_billed
    else:
        met["answers"] = all(bare.answers) and cell.answers == bare.answers
    if work.has_targets and not work.least_billed:
        time, money = ratios(cell, bare)
        met |= {"time": time <= MOST_TIME, "money": money <= MOST_MONEY}
    if work.most_charged:
        met["the charge"] = cell.charged < work.most_charged
    return [target for target, is_met in met.items() if not is_met]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="of the replies' lengths")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    names = [*GUARDS][:2] if options.no_peers else [*GUARDS]
    rows = {
        title: work
        for title, work in works(options.seed).items()
        if any(word in title for word in options.words or [""])
    }
    if not rows:
        parser.error("no row has those words in its title")
    print(", ".join(f"{name} {version(name)}" for name in VERSIONS))
    print(f"\n| work, and its cap | {' | '.join(names)} | met |\n|{'---|' * (len(names) + 2)}")
    has_missed = False
    for title, work in rows.items():
        cells = measure(title, options.seed, names[1:] if work.least_billed else names)
        bare = cells.get("no guard")
        missed = misses(work, cells["loopbound"], bare)
        verdict = f"**no**: {', '.join(missed)}" if missed else "yes" if work.has_targets else "no target"
        texts = [text(work, cells.get(name), bare) for name in names]
        print(f"| {title} | {' | '.join(texts)} | {verdict} |", flush=True)
        has_missed |= bool(missed)
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
