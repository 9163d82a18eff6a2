"""Replay recorded agent runs under each loop rule, and time the detector.

    python benchmarks/loops.py [folder with runs.jsonl.gz and modern.jsonl.gz] [--default-only]

Exits with 1 if, on runs.jsonl.gz, the default stops over 0.6% of the successful runs or catches under 68% of
the capped ones, or if it does worse on modern.jsonl.gz than release 0.1.0.
"""

import argparse
import gzip
import json
import sys
import time
import tracemalloc
import zlib
from functools import partial
from operator import itemgetter
from pathlib import Path

from loopbound import Budget, Repeats, bounded_model, bounded_tool

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "trajectories"
MOST_FALSE_STOPS, LEAST_CAUGHT = 0.006, 0.68
RELEASED_FALSE_STOPS, RELEASED_CAUGHT = 1, 6
SETTINGS = {
    "Repeats()": Repeats(),
    "Repeats(limit=2)": Repeats(limit=2),
    "Repeats(limit=4)": Repeats(limit=4),
    "Repeats(similarity=0.8)": Repeats(similarity=0.8),
    "Repeats(ignore_results=True, limit=1, window=2)": Repeats(ignore_results=True, limit=1, window=2),
    "Repeats(ignore_results=True, limit=2, window=10)": Repeats(ignore_results=True, limit=2, window=10),
}


class RecordedError(Exception):
    pass


def replay(steps, repeats):
    """Run the steps as a plain agent loop. Return the model calls made, and the steps carried out in full."""
    messages = [{"role": "user", "content": "Do the task."}]
    calls, done, ran = 0, 0, []

    @bounded_model
    def model(messages):
        nonlocal calls
        calls += 1
        return as_message(steps[done], done)

    def agent():
        nonlocal done
        for step in steps:
            reply = model(messages)
            messages.append(reply)
            for asked, call in zip(reply["tool_calls"], step["calls"], strict=True):
                messages.append({"role": "tool", "tool_call_id": asked["id"], "content": run_tool(call, ran)})
            if not step["calls"]:
                messages.append({"role": "user", "content": "Go on."})
            if len(ran) < sum(len(each["calls"]) for each in steps[: done + 1]):
                return  # a refused tool answers the model without having run
            done += 1

    outcome = Budget(model_calls=None, tokens=None, usd=None, seconds=None, repeats=repeats).run(agent)
    if outcome.stop and outcome.stop.bound != "repeats":
        raise SystemExit(f"A replay ended for another reason: {outcome.summary()}")
    return calls, done


def as_message(step, number):
    calls = [
        {
            "id": f"call_{number}_{i}",
            "type": "function",
            "function": {"name": call["tool"], "arguments": json.dumps(call["args"])},
        }
        for i, call in enumerate(step["calls"])
    ]
    return {"role": "assistant", "content": step["text"], "tool_calls": calls}


def run_tool(call, ran):
    def tool(**arguments):
        ran.append(call)
        if call["error"]:
            raise RecordedError(call["result"])
        return call["result"]

    try:
        return bounded_tool(tool, name=call["tool"])(**call["args"])
    except RecordedError as error:
        return str(error)


def same(items, times, within):
    """Whether the last item is there `times` times among the last `within`."""
    return items[-within:].count(items[-1]) >= times


def one_error(seen, times):
    return same([(result, error) for _, result, error in seen[-times:]], times, times) and seen[-1][2]


def alternates(seen):
    return len(seen) >= 6 and seen[-6:] == seen[-2:] * 3 and seen[-1] != seen[-2]


# Each takes the calls so far, and the (call, result, error) of each.
OTHER_RULES = {
    "same call twice in a row": lambda calls, _: same(calls, 2, 2),
    "same call three times in ten": lambda calls, _: same(calls, 3, 10),
    "same call three times in a run": lambda calls, _: same(calls, 3, len(calls)),
    "same call five times in a row": lambda calls, _: same(calls, 5, 5),
    "same call and result four times running, same error three times, or A-B over six steps": (
        lambda _, seen: same(seen, 4, 4) or (same(seen, 3, 3) and seen[-1][2]) or alternates(seen)
    ),
    "same call and result four times in six, or one error four times running": (
        lambda _, seen: same(seen, 4, 6) or one_error(seen, 4)
    ),
    "same call and result three times in six, or one error four times running": (
        lambda _, seen: same(seen, 3, 6) or one_error(seen, 4)
    ),
}


def apply(steps, rule):
    """Like `replay`, for a rule that looks after each tool call."""
    calls, seen = [], []
    for done, step in enumerate(steps, 1):
        for call in step["calls"]:
            calls.append((call["tool"], json.dumps(call["args"], sort_keys=True)))
            seen.append((calls[-1], call["result"], call["error"]))
            if rule(calls, seen):
                return done, done
    return len(steps), len(steps)


def score(results):
    """Return (false stops, successful runs, caught, capped runs) for pairs of a run and its replay."""
    false = [any(s["calls"] for s in run["steps"][done:]) for run, (_, done) in results if run["success"]]
    caught = [calls < len(run["steps"]) for run, (calls, _) in results if not run["success"]]
    return sum(false), len(false), sum(caught), len(caught)


def show(name, results):
    false, successes, caught, capped = score(results)
    shares = [
        f"{n / of:.1%} ({n} of {of})" if of else "-" for n, of in ((false, successes), (caught, capped))
    ]
    print(f"| {name} | {shares[0]} | {shares[1]} |", flush=True)


def steps_cost(count, repeats):
    """Return the CPU seconds a step, and the bytes still held at the end, of a run that never repeats."""
    model = bounded_model(lambda: next(replies))
    tool = bounded_tool(lambda n: f"result {n}", name="read")
    calls = ({"tool": "read", "args": {"n": n}} for n in range(count))
    replies = (as_message({"text": "", "calls": [call]}, n) for n, call in enumerate(calls))
    with Budget(model_calls=None, tokens=None, usd=None, seconds=None, repeats=repeats).start():
        start = time.process_time()
        for n in range(count):
            model()
            tool(n=n)
        return (time.process_time() - start) / count, tracemalloc.get_traced_memory()[0]


def show_cost():
    print("\n| steps | CPU a step, over repeats=None | memory added |\n|---|---|---|")
    for count in (500, 5000):
        pairs = [[steps_cost(count, repeats)[0] for repeats in (Repeats(), None)] for _ in range(3)]
        on, off = map(min, zip(*pairs, strict=True))
        held = []
        for repeats in (Repeats(), None):
            tracemalloc.start()
            held.append(steps_cost(count, repeats)[1])
            tracemalloc.stop()
        added = (held[0] - held[1]) // 1000
        print(f"| {count} | {on / off:.2f} times (+{(on - off) * 1e6:.0f} µs) | {added} kB |")


def load(path):
    with gzip.open(path) as lines:
        return [run for run in map(json.loads, lines) if run["success"] or run["hit_cap"]]


def show_parts(title, results, part_of):
    print(f"\n| {title} | false stops | caught |\n|---|---|---|")
    for part in sorted({part_of(run) for run, _ in results}):
        show(part, [pair for pair in results if part_of(pair[0]) == part])


def half(run):
    """The rules were chosen on the first half alone."""
    return ("tuning half", "held-out half")[zlib.crc32(str(run["id"]).encode()) % 2]


def main(folder, default_only):
    runs = load(folder / "runs.jsonl.gz")
    rules = {name: partial(replay, repeats=repeats) for name, repeats in SETTINGS.items()}
    rules |= {name: partial(apply, rule=rule) for name, rule in OTHER_RULES.items()}
    results = {}
    print("| rule | false stops | caught |\n|---|---|---|")
    for name in ["Repeats()"] if default_only else rules:
        results[name] = [(run, rules[name](run["steps"])) for run in runs]
        show(name, results[name])
    show_parts("Repeats() on", results["Repeats()"], half)
    show_parts("Repeats() on", results["Repeats()"], itemgetter("source"))
    false, successes, caught, capped = score(results["Repeats()"])
    missed = false > MOST_FALSE_STOPS * successes or caught < LEAST_CAUGHT * capped

    if (path := folder / "modern.jsonl.gz").exists():
        modern = [(run, replay(run["steps"], Repeats())) for run in load(path)]
        show_parts("Repeats() on modern runs", modern, itemgetter("model"))
        show("all", modern)
        false, _, caught, _ = score(modern)
        missed |= false > RELEASED_FALSE_STOPS or caught < RELEASED_CAUGHT
    show_cost()
    return missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    parser.add_argument("--default-only", action="store_true", help="leave out the other settings and rules")
    sys.exit(main(**vars(parser.parse_args())))
