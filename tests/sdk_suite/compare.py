"""Run the Agents SDK's own tests under a roomy budget, and print those that fail only with loopbound.

python tests/sdk_suite/compare.py FOLDER [TEST ...], where FOLDER holds the SDK's sdist.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDERS = ["", "deferred_session_writes", "mcp", "memory", "models"]  # the rest need sandboxes or services


def unpack(folder):
    source = folder / f"openai_agents-{version('openai-agents')}"
    if not source.exists():
        with tarfile.open(f"{source}.tar.gz") as sdist:
            sdist.extractall(folder, filter="data")
    return source


def files_that_run_agents(source):
    """Without those that start processes, which the socket guard does not reach."""
    paths = sorted(path for folder in FOLDERS for path in (source / "tests" / folder).glob("test_*.py"))
    return [
        str(path.relative_to(source))
        for path in paths
        if re.search(r"Runner\b", text := path.read_text()) and "import subprocess" not in text
    ]


def run(source, tests, *options):
    results = source / "results.json"
    results.unlink(missing_ok=True)
    env = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), env.get("PYTHONPATH")]))
    env["OPENAI_AGENTS_DISABLE_TRACING"] = "true"
    command = [sys.executable, "-m", "pytest", "-qq", "--tb=no", "-rN", "--timeout=60", "-p", "under_budget"]
    command += ["--continue-on-collection-errors", "--disable-warnings", f"--results={results}"]
    status = subprocess.run([*command, *options, *tests], cwd=source, env=env).returncode
    if status not in (0, 1):
        sys.exit(f"pytest could not run the tests: it exited with {status}.")
    return json.loads(results.read_text())


def main(folder, *tests):
    source = unpack(Path(folder).resolve())
    bounded = run(source, tests or files_that_run_agents(source), "--budget")
    failed = set(bounded["failed"])
    if failed:  # by function, since the names of some cases differ from one process to the next
        failed -= set(run(source, sorted({name.partition("[")[0] for name in failed}))["failed"])
    print(*sorted(failed), sep="\n")
    print(f"{len(failed)} of {bounded['used_the_runner']} tests that run an agent fail only with loopbound.")


if __name__ == "__main__":
    main(*sys.argv[1:])
