"""Run the code of the README and the manual against a scripted provider, and compare what it prints.

A Python block belongs to the framework whose page it is on, or whose adapter it imports; any other is the
core's. One part's blocks of one page are one program, which must print their `output` blocks.

A page can instead be followed step by step. A Python block that opens with `# name.py` is then saved as that
file, and the commands of each `console` block must print what it shows.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from loopbound.testing import finishes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FRAMEWORKS = ("langgraph", "openai_agents", "crewai", "autogen", "agent_framework", "pydantic_ai")
NEIGHBOURS = ("celery", "deepagents")
"""Libraries that only the manual uses. Their blocks run in `nox -s neighbours`."""
VARYING = {
    r"\b(?=[a-z]*\d)[0-9a-f]{10,32}\b": "ID",
    r"\d{4}-\d\d-\d\d[ \d:]*|\d+ \w+ \d{4}, [\d:]+": "DATE ",
    r"[\d.]+ ?s\b": "TIME",
    r"(seconds .*TIME) +\d+": r"\1",  # how many runs a suggested deadline would have stopped
    r"\w+/(\w+\.py):\d+": r"\1",
    r"\[CrewAIEventsBus\] Warning:[^)]*\)": "",
    r"={3,}": "=",
}


def fenced(page):
    """The language and the text of each block."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def blocks(page, language):
    return [text for each, text in fenced(page) if each == language]


def file_name(block):
    return (named := re.match(r"# (\w+\.py)\n", block)) and named[1]


def part_of(page, block):
    names = [name for name in NEIGHBOURS if f"from {name} import" in block]
    names += [
        name
        for name in FRAMEWORKS
        if page.stem.replace("-", "_") == name or f"loopbound_{name} import" in block
    ]
    return next(iter(names), "core")


def program(page, part):
    """One part's code on a page, and the output that the page shows for it."""
    code, shown, owner = [], [], None
    for language, text in fenced(page):
        if language == "python":
            owner = None if file_name(text) else part_of(page, text)
        if owner == part and language in ("python", "output"):
            (code if language == "python" else shown).append(text)
    return "\n".join(code), "".join(shown)


def steady(output):
    """Its lines, less what differs from one run to the next: ids, times, places and column widths."""
    for pattern, name in VARYING.items():
        output = re.sub(pattern, name, output)
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]


def printed_by(command, folder):
    env = {name: value for name, value in os.environ.items() if name != "LOOPBOUND_STORE"}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "COLUMNS": "110"}
    result = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def follow(page, folder):
    """Save a page's files and run its commands, in order. Yields what each block shows, and what came out."""
    for language, text in fenced(page):
        if language == "python" and file_name(text):
            (folder / file_name(text)).write_text(text, encoding="utf-8")
        elif language == "console":
            commands = re.findall(r"^\$ (.*)\n", text, re.M)
            yield re.sub(r"^\$ .*\n", "", text, flags=re.M), printed_by(" && ".join(commands), folder)


def pages_of(part):
    @pytest.mark.parametrize(
        "page", [page for page in PAGES if program(page, part)[0]], ids=lambda page: page.name
    )
    def test_page(page, provider, tmp_path):
        provider.script = finishes(after=5)
        code, shown = program(page, part)
        (tmp_path / "agent.py").write_text(code, encoding="utf-8")

        assert steady(printed_by("python agent.py", tmp_path)) == steady(shown)

    return test_page
