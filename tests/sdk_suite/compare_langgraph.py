"""Run LangGraph's and LangChain's own agent tests under a roomy budget. Print those that fail only with it.

python tests/sdk_suite/compare_langgraph.py FOLDER [SUITE [TEST ...]], where FOLDER holds their sdists.
"""

import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from compare import run

GRAPH_TESTS = ("pregel", "pregel_async", "large_cases*", "interrupt*", "parent_command*", "retry", "runtime")
GRAPH_TESTS += ("graph_callbacks", "strict_resume", "subgraph_persistence*", "time_travel*")
SUITES = {
    "langchain": ["tests/unit_tests/agents/**/test_*.py"],
    "langgraph_prebuilt": ["tests/test_*.py"],
    "langgraph": [f"tests/test_{name}.py" for name in GRAPH_TESTS],
}
# These need a service or start processes, which the socket guard does not reach.
OPTIONS = ["-p", "under_callback", "-k", "not (postgres or redis or shell or file_search)", "-qq"]


def compare(folder, suite, *tests):
    source = folder / f"{suite}-{version(suite)}"
    if not source.exists():
        with tarfile.open(f"{source}.tar.gz") as sdist:
            sdist.extractall(folder, filter="data")
    files = sorted(str(path.relative_to(source)) for each in SUITES[suite] for path in source.glob(each))
    bounded = run(source, tests or files, *OPTIONS, "--callback")
    failed = set(bounded["failed"])
    if failed:
        failed -= set(run(source, sorted({name.partition("[")[0] for name in failed}), *OPTIONS)["failed"])
    print(*sorted(failed), sep="\n")
    total, anyway = bounded["used_the_runner"], len(bounded["failed"]) - len(failed)
    print(
        f"{suite}: {len(failed)} of {total} tests that run a graph fail only with loopbound, {anyway} anyway."
    )


if __name__ == "__main__":
    folder, *chosen = sys.argv[1:]
    for arguments in [chosen] if chosen else [[suite] for suite in SUITES]:
        compare(Path(folder).resolve(), *arguments)
