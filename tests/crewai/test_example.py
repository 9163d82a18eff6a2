import runpy
from pathlib import Path


def test_the_example_prints_both_bills(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "crewai_limit.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Without loopbound: billed 33 calls" in printed
    assert "With loopbound: billed 10 calls" in printed
