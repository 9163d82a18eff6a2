import json
import sys
from pathlib import Path

from loopbound.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "limit_said_10.py"


def drill(capsys, graph):
    options = "--json", "--max-calls=10", "--only=never_parses"
    status = main(["drill", *options, "--", sys.executable, str(EXAMPLE), "--only", graph])
    [result] = json.loads(capsys.readouterr().out)["results"]
    return status, result


def test_the_drill_reports_the_unguarded_graph_as_a_runaway(capsys):
    status, result = drill(capsys, "unguarded")

    assert (status, result["problem"]) == (1, "runaway") and result["calls"] > 200


def test_with_the_added_line_the_drill_passes(capsys):
    status, result = drill(capsys, "guarded")

    assert (status, result["calls"], result["exit_status"]) == (0, 10, 0)
