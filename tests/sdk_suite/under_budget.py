"""A pytest plugin for the Agents SDK's own tests. With `--budget`, each run gets roomy `BudgetHooks`."""

import functools
import inspect
import ipaddress
import json
import sys
from pathlib import Path

import pytest

ROOMY = {"model_calls": 10_000, "tool_calls": 10_000, "tokens": None, "usd": None, "repeats": None}
used_the_runner, failed, running = set(), set(), []


def only_loopback(event, args):
    """An audit hook, which no test can patch away."""
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        host = args[1][0] if isinstance(args[1], tuple) else args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host in (None, "", "localhost")
    if not is_loopback:
        raise ConnectionRefusedError(f"Tests may reach only loopback, not {host!r}.")


sys.addaudithook(only_loopback)


def pytest_addoption(parser):
    parser.addoption("--budget", action="store_true")
    parser.addoption("--results", type=Path, help="where to write the names of the tests, as JSON")


def pytest_configure(config):
    if not config.getoption("budget"):
        return
    from agents.lifecycle import RunHooksBase
    from agents.run import AgentRunner

    from loopbound import Budget, bounded_model, current_run
    from loopbound_openai_agents import BudgetHooks

    def with_hooks(method):
        @functools.wraps(method)
        def run(*args, hooks=None, **options):
            used_the_runner.update(running)
            if not current_run() and isinstance(hooks, RunHooksBase | None):
                hooks = BudgetHooks(Budget(**ROOMY), hooks=hooks)
            return method(*args, hooks=hooks, **options)

        @functools.wraps(method)
        async def arun(*args, **options):  # a mock that takes the class as its spec must see a coroutine
            return await run(*args, **options)

        return arun if inspect.iscoroutinefunction(method) else run

    Budget().run(bounded_model(str, model="gpt-4o"))  # loads the prices outside any test's short timeout
    BudgetHooks()  # loopbound's patches go in first, beneath these
    AgentRunner.run = with_hooks(AgentRunner.run)
    AgentRunner.run_streamed = with_hooks(AgentRunner.run_streamed)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    running[:] = [item.nodeid]


def pytest_runtest_logreport(report):
    if report.failed:
        failed.add(report.nodeid)


def pytest_sessionfinish(session):
    if path := session.config.getoption("results"):
        path.write_text(json.dumps({"used_the_runner": len(used_the_runner), "failed": sorted(failed)}))
