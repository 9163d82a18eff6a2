import fcntl
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from pathlib import Path
from typing import NamedTuple

import pytest

from loopbound.cli import main
from tests.gateway.internet import Internet
from tests.stores.conftest import _fresh_ledgers  # noqa: F401

HERE = Path(__file__).parent


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _upstreams(provider, monkeypatch, tmp_path):
    """Every upstream is the test's own provider, with no proxy on the way."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def internet(provider, monkeypatch, tmp_path):
    """No base URL is set. The way out is a company's proxy, behind which the provider plays each host."""
    for name in [name for name, value in os.environ.items() if value.startswith(provider.url)]:
        monkeypatch.delenv(name)
    for name in [name for name in os.environ if re.search("CERT|_CA_", name)]:
        monkeypatch.delenv(name)
    with Internet(provider, tmp_path) as internet:
        for name, value in (internet.trust | {"https_proxy": internet.proxy}).items():
            monkeypatch.setenv(name, value)
        yield internet


@pytest.fixture
def run(capfd):
    """`loopbound run`, in this process."""

    def run(*arguments):
        capfd.readouterr()
        return Result(main(["run", *map(str, arguments)]), *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def node_agent():
    if not (shutil.which("node") and shutil.which("npm")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs node and npm")
    folder = HERE / "node"
    with (folder / "package-lock.json").open() as wanted:
        fcntl.flock(wanted, fcntl.LOCK_EX)  # the tests run in several processes
        done, text = folder / "node_modules" / ".installed", wanted.read()
        if not done.exists() or done.read_text() != text:
            options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
            subprocess.run(["npm", "ci", *options], cwd=folder, check=True)
            done.write_text(text)
    return ["node", str(folder / "agent.js")]


@pytest.fixture(params=["node-openai", "node-anthropic", "python", "curl"])
def program(request):
    """A command that takes the name of a story."""
    kind, _, vendor = request.param.partition("-")
    if kind == "node":
        return [*request.getfixturevalue("node_agent"), vendor]
    return ["sh", str(HERE / "agent.sh")] if kind == "curl" else [sys.executable, str(HERE / "agent.py")]


@pytest.fixture
def outside():
    """Call a function outside the test's run, as another process would."""

    def outside(work):
        with ThreadPoolExecutor(1) as pool:
            return Context().run(pool.submit, work).result(60)

    return outside
