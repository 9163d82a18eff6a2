"""`pip install --upgrade` over the last release. It needs the repository's history."""

import json
import subprocess
import tomllib

import pytest

from tests.installs.manual import ROOT

pytestmark = pytest.mark.timeout(900)

LAST_RELEASE = "db23890"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
PRELUDE = """
import itertools, json
from loopbound import Budget, Decision, Price, bounded_model, open_store

URL, steps = "sqlite:///runs.db", itertools.count()
budget = Budget(
    model_calls=3, tenant_usd=1, tenant_period=None, on_limit="escalate", store=URL,
    prices={"own": Price(input=1000, output=1000)},
)

@bounded_model(model="own")
def model():
    return {"text": f"Step {next(steps)}", "usage": {"input_tokens": 7, "output_tokens": 3}}

def runaway():
    while True:
        model()
"""
WRITE = """
budget.run(model, tenant="acme", run_id="done", task="A short task")
budget.run(runaway, tenant="acme", run_id="waiting")
open_store(URL).set_cap("acme", 2)
open_store(URL).freeze("rival", "unpaid")
"""
READ = """
import pydantic_core

store = open_store(URL)
records = [store.runs(), store.steps("done"), store.steps("waiting"), store.tenants(), store.approvals()]
print(json.dumps(pydantic_core.to_jsonable_python(records)))
"""
RESUME = """
outcome = budget.run(runaway, tenant="acme", run_id="waiting", decision=Decision.grant(model_calls=2))
print(outcome.status, outcome.usage.model_calls)
"""


def git(folder, *words):
    subprocess.run(["git", *map(str, words)], cwd=folder, check=True, capture_output=True)


def as_far_as(old, new):
    """`new` without the fields that it has gained."""
    if isinstance(old, dict):
        return {name: as_far_as(old[name], new[name]) for name in old}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def modules(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("loopbound/**/*.py")}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_upgrade_gives_the_new_code_and_the_old_store_opens_whole(environment, tmp_path, source):
    repository = tmp_path / "repository"
    git(tmp_path, "clone", "--no-checkout", ROOT, repository)
    git(repository, "checkout", "-B", "released", LAST_RELEASE)

    def install(*options):
        wanted = f"loopbound @ git+file://localhost{repository}"
        if source == "wheel":
            environment.run("uv", "build", "--wheel", "--clear", cwd=repository)
            (wanted,) = repository.glob("dist/*.whl")
        environment.run("python", "-m", "pip", "install", *options, wanted)

    environment.run("uv", "venv", "--seed", environment.path)
    install()
    assert environment.run("loopbound", "--version") == "loopbound 0.1.0\n"
    environment.python(PRELUDE + WRITE)
    before = json.loads(environment.python(PRELUDE + READ))
    assert [len(records) for records in before] == [2, 1, 3, 2, 1]

    git(repository, "fetch", environment.clone, "HEAD")
    git(repository, "reset", "--hard", "FETCH_HEAD")
    install("--upgrade")

    (site,) = environment.path.glob("lib/python*/site-packages")
    assert modules(site) == modules(environment.clone / "core")
    assert environment.run("loopbound", "--version") == f"loopbound {VERSION}\n"
    assert as_far_as(before, json.loads(environment.python(PRELUDE + READ))) == before
    assert environment.python(PRELUDE + RESUME) == "paused 5\n"
