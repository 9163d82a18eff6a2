"""The commands of docs/reference/install.md, and an empty environment to run them in."""

import os
import re
import subprocess
import venv

from tests.pages import ROOT, blocks

PAGE = ROOT / "docs" / "reference" / "install.md"
COMMANDS = [line for block in blocks(PAGE, "sh") for line in block.splitlines()]
SOURCES = {"folder": '".[', "wheel": ".whl[", "sdist": ".tar.gz[", "git": "git+file:"}
INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}
EXAMPLES = dict(re.findall(r"^\| `([\w-]+)` \|.*\| `(examples/\w+\.py)` \|$", PAGE.read_text("utf-8"), re.M))


def command(containing):
    (line,) = (line for line in COMMANDS if containing in line)
    return line


def install_command(installer, source, extras):
    line = command(SOURCES[source]).replace("pip install", INSTALLERS[installer])
    return line.replace("[langgraph]", f"[{extras}]" if extras else "")


class Environment:
    """A virtual environment, activated, and an empty folder to work in. Both are outside the clone."""

    def __init__(self, clone, folder):
        self.clone, self.path, self.folder = clone, folder / "env", folder / "work"
        self.folder.mkdir()
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables.pop("UV_PYTHON", None)  # nox points it at its own environment
        self.variables.update(
            VIRTUAL_ENV=str(self.path),
            UV_PROJECT_ENVIRONMENT=str(self.path),
            PATH=f"{self.path / 'bin'}{os.pathsep}{os.environ['PATH']}",
            PIP_COMPILE="false",
        )

    def install(self, installer, source, extras="", *, options="", succeeds=True):
        venv.create(self.path, symlinks=True, with_pip=installer == "pip")
        line = f"{install_command(installer, source, extras)} {options}"
        return self.run("sh", "-c", line, cwd=self.clone, succeeds=succeeds)

    def run(self, *words, cwd=None, succeeds=True):
        """Return the output, or for a command that is meant to fail, its errors."""
        result = subprocess.run(
            words, cwd=cwd or self.folder, env=self.variables, capture_output=True, text=True
        )
        assert (result.returncode == 0) == succeeds, f"{words}\n{result.stdout}\n{result.stderr}"
        return result.stdout if succeeds else result.stderr

    def python(self, code, **options):
        return self.run("python", "-c", code, **options)
