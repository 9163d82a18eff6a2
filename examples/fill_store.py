"""Fill a store with real runs, so that every `loopbound` command has something to show.

    python examples/fill_store.py           # writes loopbound.db here, in about 20 seconds
    python examples/fill_store.py --live    # one slow run, to stop from another terminal

It needs the `openai` package and no key: the model is the scripted provider, on loopback. Run it again after
`loopbound approve refund-1042`, and the paused run goes on.
"""

import argparse
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import openai

from loopbound import Budget, RunFinished, ToolRule, bounded_tool, open_store
from loopbound.adapter import labelled
from loopbound.testing import Provider, Reply, ToolCall, hangs

MODELS = {"support": "gpt-5.4-mini", "research": "gpt-5.2"}
LIMITS = {
    "support": {"model_calls": 10, "tokens": 30_000, "seconds": 45, "usd": "0.06"},
    "research": {"model_calls": 25, "tokens": 250_000, "seconds": 120, "usd": "0.30"},
}
TENANTS = {"acme": 8, "globex": 5, "initech": 3, "umbrella": 1}
LOOPS, WANDERS, REFUND = "Where is order 0000?", "Cancel my other account", "Refund order 1042"
TOO_WIDE = "Compare every vendor in the market"
TASKS = {
    "support": {
        "Where is my parcel?": 24,
        "Change my address": 16,
        "Explain my bill": 14,
        LOOPS: 3,
        WANDERS: 2,
    },
    "research": {"Summarise this quarter's filings": 12, "Find three competitors": 10, TOO_WIDE: 2},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("search", "refund")
]


@bounded_tool
def search(query):
    return "No such order." if query == "order 0000" else f"Three pages about {query}."


@bounded_tool
def refund(order, usd):
    return f"Refunded ${usd} for order {order}."


def model(request):
    """Most tasks end after a few searches. Three never do."""
    task, ticket = request.messages[0].text.split(" #")
    turn, is_research = request.tool_turns, request.model == MODELS["research"]
    dice = random.Random(ticket)
    turns = round(dice.triangular(2, 11, 4) if is_research else dice.triangular(0.5, 6, 1.5))
    size = dice.randint(500, 900) if is_research else dice.randint(200, 450)
    usage = {"input_tokens": size * (turn + 1), "output_tokens": size // 3, "delay": size / 20_000}
    if task == REFUND and not turn:
        return Reply(calls=[ToolCall("refund", {"order": 1042, "usd": 180})], **usage)
    if task == REFUND or (task not in (LOOPS, WANDERS, TOO_WIDE) and turn >= turns):
        return Reply("Here is the answer.", **usage)
    return Reply(
        calls=[ToolCall("search", {"query": "order 0000" if task == LOOPS else f"lead {turn}"})], **usage
    )


def agent(client, name, prompt):
    # The padding stands for the documents that a real prompt carries.
    messages = [{"role": "user", "content": prompt}, {"role": "user", "content": "context " * 120}]
    while True:
        with labelled("plan"):  # an adapter labels nodes and agents by itself
            reply = client.chat.completions.create(
                model=MODELS[name], messages=messages, tools=TOOLS, max_completion_tokens=1000
            )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            with labelled("act"):
                tool = {"search": search, "refund": refund}[call.function.name]
                result = tool(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{result}{' ...' * 230}"})


def run(client, store, name, task, tenant, ticket=0, run_id=None):
    budget = Budget(
        name=name,
        store=store,
        tenant_usd=10,
        tools={"refund": ToolRule(approve=True)},
        record_arguments=True,
        **LIMITS[name],
    )
    return budget.run(
        lambda: agent(client, name, f"{task} #{ticket}"), tenant=tenant, task=task, run_id=run_id
    )


def connect(base_url):
    return openai.OpenAI(base_url=base_url, api_key="unused")


def doomed(base_url, store):
    run(connect(base_url), store, "research", "Find three competitors", "globex")


def crash(store):
    """Kill a worker in the middle of a call. Nobody knows what that call cost, so its hold is the charge."""
    with Provider(hangs()) as provider:
        worker = multiprocessing.get_context("spawn").Process(target=doomed, args=(provider.base_url, store))
        worker.start()
        while worker.is_alive() and not provider.bill.calls:
            time.sleep(0.05)
        worker.kill()
        worker.join()


def fill(store, count):
    crash(store)
    dice = random.Random(7)

    def pick(weights):
        return dice.choices(list(weights), list(weights.values()))[0]

    jobs = [("support", LOOPS), ("support", WANDERS), ("research", TOO_WIDE)]
    jobs += [
        (name := pick({"support": 2, "research": 1}), pick(TASKS[name])) for _ in range(count - len(jobs))
    ]
    # The script makes up each prompt's size, so a count of the real prompt would contradict it.
    with Provider(model, cutoff=100 * count, counting=False) as provider, ThreadPoolExecutor(3) as pool:
        client = connect(provider.base_url)
        runs = [pool.submit(run, client, store, *job, pick(TENANTS), n) for n, job in enumerate(jobs)]
        stopped = sum(each.result().stop is not None for each in runs)
        print(f"{len(runs)} runs, of which a bound stopped {stopped}.")
        try:
            outcome = run(client, store, "support", REFUND, "acme", run_id="refund-1042")
            print(f"Run refund-1042 is {outcome.status}.")
        except RunFinished:
            print("Run refund-1042 has already finished.")
    patience = time.monotonic() + 30  # the store takes 10 seconds to give the dead worker up
    while not open_store(store).unconfirmed() and time.monotonic() < patience:
        time.sleep(0.2)
    print(f"\nexport LOOPBOUND_STORE={store if store.startswith('sqlite') else '...'}")
    for command in ("runs", "approvals", "tenants", "suggest", "check", "report --html report.html"):
        print(f"loopbound {command}")


def live(store):
    with Provider(hangs()) as provider:
        run_id = f"live-{os.getpid()}"
        print(f"Waiting for a model that never answers. Try `loopbound stop {run_id}`.", flush=True)
        outcome = run(connect(provider.base_url), store, "research", TOO_WIDE, "acme", run_id=run_id)
    print(outcome.summary())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", default=f"sqlite:///{os.path.abspath('loopbound.db')}")
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--live", action="store_true")
    arguments = parser.parse_args()
    if arguments.live:
        live(arguments.store)
    else:
        fill(arguments.store, max(arguments.runs, 3))
