import runpy
from pathlib import Path

from tests.crewai.kit import OLDER_EXECUTOR


def test_the_example_prints_both_bills(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "crewai_limit.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert f"Without loopbound: billed {13 if OLDER_EXECUTOR else 33} calls" in printed
    assert "With loopbound: billed 10 calls" in printed
