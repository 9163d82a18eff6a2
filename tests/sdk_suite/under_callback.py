"""A pytest plugin for LangGraph's and LangChain's own tests, beside `under_budget`.

With `--callback`, each outermost call of a graph gets a roomy `BudgetCallback`, with a deadline.
"""

import functools
import os

from under_budget import ROOMY, running, used_the_runner

os.environ |= {"NO_DOCKER": "true", "LANGSMITH_TRACING": "false"}


def pytest_addoption(parser):
    parser.addoption("--callback", action="store_true")


def pytest_configure(config):
    if not config.getoption("callback"):
        return
    from langchain_core.runnables.config import merge_configs
    from langgraph.pregel import Pregel

    from loopbound import Budget, bounded_model, current_run
    from loopbound_langgraph import BudgetCallback
    from loopbound_langgraph._config import adapters_of

    def with_callback(method):
        @functools.wraps(method)
        def call(graph, input, config=None, **options):
            used_the_runner.update(running)
            if not (current_run() or adapters_of(graph, config)):
                line = {"callbacks": [BudgetCallback(Budget(**ROOMY, seconds=600))]}
                config = {**(config or {}), "callbacks": merge_configs(config, line)["callbacks"]}
            return method(graph, input, config, **options)

        return call

    Budget().run(bounded_model(str, model="gpt-4o"))  # loads the prices outside any test's short timeout
    for name in ("invoke", "ainvoke", "stream", "astream"):
        setattr(Pregel, name, with_callback(vars(Pregel)[name]))
