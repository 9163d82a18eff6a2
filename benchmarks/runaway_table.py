"""Bill each of a framework's runaways under its own limit of 10, and under loopbound's.

    python -m benchmarks.runaway_table langgraph|openai_agents|crewai|autogen|agent_framework|pydantic_ai

Exits with 1 unless the provider billed exactly 10 calls under loopbound in every scenario.
"""

import argparse
import os
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from loopbound import Budget, BudgetExceeded
from loopbound.testing import Provider

LIMIT = 10
FRAMEWORKS = sorted(path.stem for path in Path(__file__).with_name("runaways").glob("[a-z]*.py"))
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_SDK_DISABLED": "true",
}


def play(scenario, budget, cutoff):
    """Return the closed provider, and the name of the exception that ended the scenario, if any."""
    with Provider(cutoff=cutoff) as provider, redirect_stdout(sys.stderr):
        os.environ.update(provider.env)
        try:
            scenario(provider, budget)
        except Exception as error:
            # Each framework has its own errors for its limit. Any other would show in the table.
            if budget and not isinstance(error, BudgetExceeded):
                raise
            return provider, type(error).__name__
    return provider, None


def main(framework):
    scenarios = import_module(f"benchmarks.runaways.{framework}").SCENARIOS
    # LangGraph's endless runs resend a history that grows with each call, so 2,000 take many minutes.
    cutoff = 500 if framework == "langgraph" else 2000
    print(f"| scenario | calls, native limit of {LIMIT} | how that ended | calls, loopbound |")
    print("|---|---|---|---|")
    billed = []
    for name, scenario in scenarios.items():
        native, error = play(scenario, None, cutoff)
        bounded, _ = play(scenario, Budget(model_calls=LIMIT, repeats=None), cutoff)
        billed.append(bounded.bill.calls)
        if native.cut_off:
            calls, ending = f"over {cutoff:,}", "cut off by the provider"
        else:
            calls, ending = f"{native.bill.calls:,}", f"`{error}`" if error else "returned"
        print(f"| {name} | {calls} | {ending} | {billed[-1]} |", flush=True)
    return set(billed) != {LIMIT}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("framework", choices=FRAMEWORKS)
    with tempfile.TemporaryDirectory() as storage:
        os.environ.update(OFFLINE, CREWAI_STORAGE_DIR=storage)  # read as a framework is imported
        os.environ.pop("LOOPBOUND_STORE", None)
        sys.exit(main(parser.parse_args().framework))
