"""Run the Python blocks of the README and the manual.

A block belongs to the framework whose page it is on, or whose adapter it imports; any other is the core's.
One part's blocks of one page run in order as one program, against a scripted provider.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FRAMEWORKS = ("langgraph", "openai_agents", "crewai", "autogen", "agent_framework", "pydantic_ai")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def part_of(page, block):
    names = (
        name
        for name in FRAMEWORKS
        if page.stem.replace("-", "_") == name or f"loopbound_{name} import" in block
    )
    return next(names, "core")


def program(page, part):
    return "\n".join(block for block in blocks(page, "python") if part_of(page, block) == part)


def pages_of(part):
    @pytest.mark.parametrize(
        "page", [page for page in PAGES if program(page, part)], ids=lambda page: page.name
    )
    def test_page(page, provider, tmp_path):
        (tmp_path / "page.py").write_text(program(page, part), encoding="utf-8")
        result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return test_page
