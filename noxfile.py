"""`uv run nox` runs the tests and the static checks. `uv run nox --list` shows the slow sessions too."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import nox
from nox.command import CommandFailed

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"


class Part(NamedTuple):
    """Code that is tested in an environment of its own, since the frameworks' dependencies conflict."""

    package: str
    tests: list[str]
    extras: str
    groups: list[str]
    floor_pins: tuple[str, ...] = ()
    """What the framework's oldest release needs in order to work, beyond what it declares."""


CORE_TESTS = ["core", "wire", "loops", "stores", "cli", "gateway", "testing", "paid", "twin"]
PARTS = {
    "core": Part("loopbound", CORE_TESTS, "postgres,otel,run", ["core"]),
    "clients": Part("loopbound.transports", ["clients"], "", ["clients"]),
    "langgraph": Part("loopbound_langgraph", ["langgraph"], "langgraph", ["langgraph"]),
    "openai-agents": Part(
        "loopbound_openai_agents", ["openai_agents"], "openai-agents,langgraph", [], ("openai==2.36.0",)
    ),
    "crewai": Part("loopbound_crewai", ["crewai"], "crewai", ["crewai"]),
    "autogen": Part("loopbound_autogen", ["autogen"], "autogen", []),
    "agent-framework": Part("loopbound_agent_framework", ["agent_framework"], "agent-framework", []),
    "pydantic-ai": Part("loopbound_pydantic_ai", ["pydantic_ai"], "pydantic-ai", ["pydantic-ai"]),
}
each_part = nox.parametrize("part", list(PARTS), ids=list(PARTS))
FRAMEWORKS = [name for name in PARTS if name not in ("core", "clients")]


QUICK_TESTS = {
    "core": ["budget", "calls", "decorator", "descriptions", "endings", "holds", "layout", "spend", "tools"],
    "wire": ["caps", "prices", "replies", "requests"],
    "loops": ["plain_loops"],
    "stores": ["memory"],
}


def needs(name: str) -> list[str]:
    """uv's arguments for what pyproject.toml asks of a part, of "lint" or of "build"."""
    if name not in PARTS:
        return ["pyproject.toml", f"--group={name}"]
    extras = [f"--extra={extra}" for extra in PARTS[name].extras.split(",") if extra]
    return ["pyproject.toml", *extras, *(f"--group={group}" for group in ("test", *PARTS[name].groups))]


def install(session: nox.Session, name: str) -> None:
    """Install just what the lock names, and fail if that is not enough for pyproject.toml."""
    session.env["PYTHONDONTWRITEBYTECODE"] = ""  # or each of the tests' processes compiles its framework
    locked = [f"--requirements=locks/{name}.txt", "--build-constraints=locks/build.txt"]
    session.install("--exact", "--no-deps", *locked, "-e", ".")
    try:
        session.install("--no-index", "--requirements", *needs(name))
    except CommandFailed:
        session.error(f"locks/{name}.txt is behind pyproject.toml. Run: uv run nox -s lock")


def install_unlocked(session: nox.Session, part: str, *options: str) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    groups = [f"--group={group}" for group in ("test", *PARTS[part].groups)]
    session.install(*options, "-e", f".[{PARTS[part].extras}]", *groups)


def run_tests(session: nox.Session, part: str) -> None:
    paths = [f"tests/{folder}" for folder in PARTS[part].tests]
    session.run("pytest", "-q", "-n", "3", "--dist=worksteal", *paths, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff on all code, and the import rules."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
@each_part
def tests(session: nox.Session, part: str) -> None:
    """Strict mypy and the tests."""
    install(session, part)
    packages = ["-p", PARTS[part].package, *["-p", "pytest_loopbound"] * (part == "core")]
    with ThreadPoolExecutor(1) as beside:  # the tests often wait, and mypy uses one core
        checked = beside.submit(session.run, "mypy", *packages, silent=True)
        run_tests(session, part)
    checked.result()


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """The heart of the core's tests, in about a minute."""
    install(session, "core")
    paths = [f"tests/{folder}/test_{name}.py" for folder, names in QUICK_TESTS.items() for name in names]
    session.run("pytest", "-q", "-n", "2", *paths, *session.posargs)


@nox.session(default=False, venv_backend="none")
def lock(session: nox.Session) -> None:
    """Bring locks/ in line with pyproject.toml. With `-- --upgrade`, renew every version in it."""
    options = ["--quiet", "--universal", "--python-version=3.11", "--no-header", "--no-annotate"]
    for name in ("build", "lint", *PARTS):
        session.run(
            "uv",
            "pip",
            "compile",
            *options,
            *needs(name),
            f"--output-file=locks/{name}.txt",
            *session.posargs,
        )


@nox.session(default=False, python="3.11", reuse_venv=False)
@each_part
def floors(session: nox.Session, part: str) -> None:
    """All the tests, the conformance suite too, on the oldest Python and each dependency's declared floor."""
    install_unlocked(session, part, "--resolution=lowest-direct", *PARTS[part].floor_pins)
    run_tests(session, part)


@nox.session(default=False, python="3.13", reuse_venv=False)
@each_part
def newest(session: nox.Session, part: str) -> None:
    """The tests on Python 3.13, with the newest release of everything."""
    install_unlocked(session, part)
    run_tests(session, part)


@nox.session(default=False, reuse_venv=False)
def endpoints(session: nox.Session) -> None:
    """Fail if the newest OpenAI, Anthropic or Google SDK has a POST endpoint that loopbound does not know."""
    session.install("-e", ".", "openai", "anthropic", "google-genai")
    session.run("python", "-m", "tests.paid.sdk_endpoints")


@nox.session(default=False)
def installs(session: nox.Session) -> None:
    """Install from a wheel, an sdist and a git URL, with pip and uv; run the examples; upgrade."""
    session.install("-e", ".", "--group=test")
    session.run("pytest", "-q", "tests/installs", *session.posargs)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Build the manual into site/. Fails on a broken link."""
    session.install("zensical>=0.1.6", "mkdocstrings-python>=2.0", "ruff")
    session.run("zensical", "build", "--clean", "--strict")


@nox.session(default=False)
def neighbours(session: nox.Session) -> None:
    """The manual's pages on Celery, deepagents and notebooks, with those libraries."""
    session.install("-e", ".[langgraph]", "--group=test", "celery", "deepagents", "ipykernel", "nbclient")
    session.run("pytest", "-q", "tests/neighbours", *session.posargs)


@nox.session(default=False)
@nox.parametrize("part", ["core", *FRAMEWORKS], ids=["core", *FRAMEWORKS])
def twin(session: nox.Session, part: str) -> None:
    """The twin test on 112 seeds for each of three SDKs and six adapters. Set TWIN_SEEDS for others."""
    install(session, part)
    path = "tests/twin" if part == "core" else f"tests/{PARTS[part].tests[0]}/test_twin.py"
    seeds = {"TWIN_SEEDS": os.environ.get("TWIN_SEEDS", "0-111")}
    session.run("pytest", "-q", "-n", "3", path, *session.posargs, env=seeds)


@nox.session(default=False, name="langgraph-server")
def langgraph_server(session: nox.Session) -> None:
    """A stopped graph as the clients of `langgraph dev` see it."""
    session.install("-e", ".[langgraph]", "--group=test", "--group=langgraph-server")
    session.run("pytest", "-q", "tests/langgraph/test_server.py", *session.posargs)


@nox.session(default=False, name="agents-sdk-tests")
def agents_sdk_tests(session: nox.Session) -> None:
    """Run the Agents SDK's own tests under a roomy budget, and print those that fail only with loopbound."""
    needs = ["pytest-asyncio", "pytest-mock", "inline-snapshot", "aiosqlite", "fastapi", "graphviz", "httpx"]
    session.install("-e", ".[openai-agents]", "--group=test", "pip", *needs)
    release = session.run("python", "-c", "import agents; print(agents.__version__, end='')", silent=True)
    folder = session.create_tmp()
    sdist = ["--no-deps", "--no-binary=openai-agents", f"openai-agents=={release}"]
    session.run("python", "-m", "pip", "download", "--quiet", f"--dest={folder}", *sdist)
    session.run("python", "tests/sdk_suite/compare.py", folder, *session.posargs)


@nox.session(default=False, name="langgraph-tests")
def langgraph_tests(session: nox.Session) -> None:
    """Run LangGraph's and LangChain's own agent tests under a roomy budget, as for the Agents SDK."""
    needs = ["langchain-tests", "blockbuster", "pytest-mock", "pytest-repeat", "redis", "uvloop"]
    needs += ["langgraph-checkpoint-postgres", "psycopg[binary]", "pycryptodome"]
    session.install("-e", ".[langgraph]", "--group=test", "--group=langgraph", "pip", *needs)
    folder = session.create_tmp()
    for name in ("langchain", "langgraph", "langgraph-prebuilt"):
        program = f"from importlib.metadata import version; print(version({name!r}), end='')"
        release = session.run("python", "-c", program, silent=True)
        sdist = ["--no-deps", f"--no-binary={name}", f"{name}=={release}"]
        session.run("python", "-m", "pip", "download", "--quiet", f"--dest={folder}", *sdist)
    session.run("python", "tests/sdk_suite/compare_langgraph.py", folder, *session.posargs)


@nox.session(default=False)
def programs(session: nox.Session) -> None:
    """Real coding agents under `loopbound run`, with no network. Needs Linux, Node 22 and iproute2."""
    install(session, "core")
    folder = session.env["LOOPBOUND_TEST_PROGRAMS"] = str(session.cache_dir.absolute() / "programs")
    session.run("python", "-m", "tests.programs.table", folder)
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "tests/programs/isolate.sh"]
    session.run(*isolated, "pytest", "-q", "tests/programs", *session.posargs, external=True)


BENCHMARKS = [
    "recorded",
    "overhead",
    "scale",
    "deadline",
    "peers",
    "healthy",
    "loops",
    "stores",
    "rate",
    "cli",
    "clients",
    "service",
    "gateway",
]


@nox.session(default=False)
@nox.parametrize("name", BENCHMARKS, ids=BENCHMARKS)
def benchmark(session: nox.Session, name: str) -> None:
    """One benchmark. Run it on an idle machine."""
    if name in ("overhead", "peers", "healthy"):
        session.env["PYTHONDONTWRITEBYTECODE"] = ""
        session.install("-e", ".", "--group=peers")
    else:
        install(session, "clients" if name == "clients" else "core")
    session.run("python", "-m", f"benchmarks.{name}", *session.posargs)


@nox.session(default=False)
@nox.parametrize("part", FRAMEWORKS, ids=FRAMEWORKS)
def runaways(session: nox.Session, part: str) -> None:
    """Each runaway, billed under the framework's own limit and under loopbound."""
    install(session, part)
    session.run("python", "-m", "benchmarks.runaway_table", PARTS[part].tests[0])
