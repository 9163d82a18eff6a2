import shutil
import subprocess

import pytest

from tests.installs.manual import ROOT, Environment, command


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """The working tree as a user's clone, with uncommitted work committed, and built."""
    folder = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = "git -c user.name=Test -c user.email=test@example.invalid -c commit.gpgsign=false"
    script = f"git init -q && git add . && {git} commit -qm Test && {command('uv build')}"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder


@pytest.fixture
def environment(clone, tmp_path):
    yield Environment(clone, tmp_path)
    shutil.rmtree(tmp_path)  # a framework's environment can be a gigabyte
