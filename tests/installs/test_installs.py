"""Follow the page on installing. Needs git, uv and a package index: `uv run nox -s installs`."""

import re
import tomllib

import pytest

from tests.installs.manual import COMMANDS, EXAMPLES, INSTALLERS, ROOT, SOURCES, command
from tests.pages import blocks

pytestmark = pytest.mark.timeout(900)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
WAYS = {
    "langgraph": ("uv", "git"),
    "openai-agents": ("pip", "wheel"),
    "crewai": ("uv", "sdist"),
    "autogen": ("pip", "git"),
    "agent-framework": ("uv", "wheel"),
    "pydantic-ai": ("uv", "folder"),
}
FOREIGN = {"agents", "anthropic", "autogen_core", "crewai", "google", "langchain_core", "langgraph", "openai"}
FOREIGN |= {"agent_framework", "pydantic_ai"}
BOUNDED = """
from loopbound import Budget, bounded_model

calls = []
model = bounded_model(lambda: calls.append(1) or f"Step {len(calls)}")
outcome = Budget(model_calls=3, store="sqlite:///runs.db").run(lambda: [model() for _ in range(9)])
assert (outcome.status, len(calls)) == ("incomplete", 3)
print(outcome.run_id)
"""
LOADED = """
import sys, loopbound, loopbound.adapter, loopbound.cli, loopbound.testing

loopbound.Budget().run(lambda: None)
print(*sys.modules)
"""


def shipped(*folders):
    files = (path.relative_to(folder) for folder in folders for path in folder.glob("loopbound*/**/*"))
    return {path for path in files if path.suffix not in ("", ".pyc") and ".dist-info" not in str(path)}


def shows_the_bound(output):
    """An example prints the bill without loopbound first, and with it last."""
    bills = [int(calls) for calls in re.findall(r"billed (\d+) ", output)]
    return bills[0] > 10 and bills[-1] == 10


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("installer", INSTALLERS)
def test_the_core_alone_is_whole_and_works(environment, installer, source):
    environment.install(installer, source)

    (site,) = environment.path.glob("lib/python*/site-packages")
    assert shipped(site) == shipped(environment.clone / "core", environment.clone / "packages")
    assert not FOREIGN & {path.name for path in site.iterdir()}
    assert (site / "loopbound" / "py.typed").exists()

    run_id = environment.python(BOUNDED).strip()
    assert PROJECT["version"] in environment.run(environment.path / "bin" / "loopbound", "--version")
    assert run_id in environment.run("loopbound", "runs", "--store", "sqlite:///runs.db", "--json")

    for extra in EXAMPLES:
        adapter = f"loopbound_{extra.replace('-', '_')}"
        assert (site / adapter / "py.typed").exists()
        error = environment.python(f"import {adapter}", succeeds=False).splitlines()[-1]
        assert error.startswith("ImportError") and f"[{extra}]" in error


@pytest.mark.parametrize("extra", EXAMPLES)
def test_an_extra_runs_its_example_and_the_core_still_imports_no_framework(environment, extra):
    environment.install(*WAYS[extra], extra)

    output = environment.run("python", environment.clone / EXAMPLES[extra])

    assert shows_the_bound(output), output
    assert not FOREIGN & set(environment.python(LOADED).split())


def test_postgres_and_otel_bring_their_libraries(environment):
    environment.install("uv", "wheel", "postgres,otel")

    environment.python("import loopbound, psycopg; loopbound.enable_telemetry()")


def test_uv_runs_an_example_straight_from_the_clone(environment):
    output = environment.run("sh", "-c", command("uv run"), cwd=environment.clone)

    assert shows_the_bound(output), output


@pytest.mark.parametrize("left_out", [{"crewai"}, {"openai-agents", "pydantic-ai"}], ids=["without", "with"])
def test_the_extras_that_do_not_conflict_with_crewai_resolve_together(environment, left_out):
    extras = ",".join(set(PROJECT["optional-dependencies"]) - left_out)

    environment.install("uv", "wheel", extras, options="--dry-run")


def test_crewai_and_the_agents_sdk_resolve_together_only_with_an_older_sdk(environment):
    extras = "crewai,openai-agents"
    environment.install("uv", "wheel", extras, options="--dry-run")

    newest = "--dry-run 'openai-agents>=0.22.3'"
    error = environment.install("uv", "wheel", extras, options=newest, succeeds=False)

    assert "No solution" in error and "openai" in error


def test_crewai_and_pydantic_ai_are_refused_together(environment):
    error = environment.install("uv", "wheel", "crewai,pydantic-ai", options="--dry-run", succeeds=False)

    assert "No solution" in error and "openai" in error


def test_the_page_has_no_command_that_these_tests_leave_out():
    assert set(COMMANDS) == {command(part) for part in (*SOURCES.values(), "uv build", "uv run")}


def test_the_readme_has_no_command_that_is_not_run():
    readme = {line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines()}
    ci_command = (ROOT / ".ci" / "run").read_text("utf-8").splitlines()[-1]

    assert readme - set(COMMANDS) == {ci_command}
