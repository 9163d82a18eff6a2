"""The limit said 10. A node retries a parse and swallows the error, so `recursion_limit` never sees it.

uv run --extra langgraph examples/limit_said_10.py
uv run --extra langgraph examples/limit_said_10.py --base-url http://localhost:8080/v1 --model my-model
loopbound drill -- python examples/limit_said_10.py --only guarded
"""

import argparse
import contextlib
import json
import os
from typing import TypedDict

from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Provider, never_parses
from loopbound_langgraph import BudgetCallback


class Invoice(TypedDict):
    text: str
    total: float | None


def build_graph(model, attempts):
    def extract(state):
        for _ in range(attempts):
            with contextlib.suppress(Exception):
                reply = model.invoke(f"What is the total of this invoice? {state['text']}")
                return {"total": json.loads(reply.text)["total"]}  # the prompt never asked for JSON
        return {"total": None}

    return StateGraph(Invoice).add_node(extract).add_edge(START, "extract").compile()


def run(graph, *, guarded):
    config = {"recursion_limit": 10}
    if guarded:
        config["callbacks"] = [BudgetCallback(Budget(model_calls=10, repeats=None))]  # the added line
    try:
        return f"Returned {graph.invoke({'text': 'Two lamps at $40 each.', 'total': None}, config)}"
    except BudgetExceeded as stop:
        return stop.outcome.summary()


class Meter(UsageMetadataCallbackHandler):
    """What a real server reported, added up without loopbound."""

    calls = 0

    def on_llm_end(self, response, **kwargs):
        self.calls += 1
        super().on_llm_end(response, **kwargs)


def on_scripted_provider(options, *, guarded):
    with Provider(never_parses()) as provider:
        model = ChatOpenAI(model=options.model, base_url=provider.base_url, api_key="unused")
        ending = run(build_graph(model, options.attempts or 500), guarded=guarded)
    return f"{provider.bill.calls} calls, {provider.bill.tokens:,} tokens, ${provider.bill.usd:.4f}", ending


def on_server(options, *, guarded):
    meter, key = Meter(), os.environ.get("OPENAI_API_KEY", "unused")
    model = ChatOpenAI(
        model=options.model, base_url=options.base_url, api_key=key, max_tokens=24, callbacks=[meter]
    )
    ending = run(build_graph(model, options.attempts or (500 if options.only else 30)), guarded=guarded)
    if not meter.calls:
        raise SystemExit("No request was answered. Check the server's address, the model's name and the key.")
    tokens = sum(usage["total_tokens"] for usage in meter.usage_metadata.values())
    return f"{meter.calls} calls, {tokens:,} tokens", ending


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--base-url", help="an OpenAI-compatible server; by default, a scripted one")
    parser.add_argument("--model", default="gpt-5.4-mini")
    parser.add_argument(
        "--attempts", type=int, help="when the node gives up: 500, or 30 to compare on a server"
    )
    parser.add_argument("--only", choices=["unguarded", "guarded"], help="run one graph, on $OPENAI_BASE_URL")
    options = parser.parse_args()
    if options.only:
        options.base_url = options.base_url or os.environ.get("OPENAI_BASE_URL")
        if not options.base_url:
            parser.error("--only needs OPENAI_BASE_URL or --base-url")
    titles = {"unguarded": "recursion_limit=10", "guarded": "With BudgetCallback"}
    for name in [options.only] if options.only else titles:
        bill, ending = (on_server if options.base_url else on_scripted_provider)(
            options, guarded=name == "guarded"
        )
        print(f"{titles[name]}: billed {bill}", *ending.splitlines(), sep="\n    ")


if __name__ == "__main__":
    main()
