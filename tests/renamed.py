"""Stand in for a release that lacks a hook: the framework still works, but a name has changed."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec


def run_with_renamed(package, names, program, folder):
    """Run `program` on a copy of `package` in which each of `names`, a file's too, has another name."""
    pattern = re.compile(rf"\b({'|'.join(names)})\b")
    # The copy keeps its compiled files, so only what changes is compiled again.
    shutil.copytree(find_spec(package).submodule_search_locations[0], folder / package)
    for path in list((folder / package).rglob("*.py")):
        text, count = pattern.subn(r"\1_moved", path.read_text("utf-8"))
        if count:
            path.write_text(text, "utf-8")
        if path.stem in names:
            path.rename(path.with_stem(f"{path.stem}_moved"))
    search_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": search_path}
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result
