"""An agent renames a module, goes back and forth, is caught, and is rolled back.

    uv run --with openai examples/rename_and_roll_back.py

It needs git and no key: the model is scripted.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import openai

from loopbound import Budget, BudgetExceeded, Repeats, bounded_tool
from loopbound.testing import Provider, Reply, Request, ToolCall

FILES = {
    "utils.py": "def double(x):\n    return 2 * x\n",
    "app.py": "from utils import double\n",
    "check.py": "import app\nfrom helpers import double\n",
}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("rename", "run_check")]


def dithering_model(request: Request) -> Reply:
    """Each name breaks one import, and it never thinks of editing app.py."""
    if request.tool_turns % 2:
        return Reply(calls=[ToolCall("run_check")])
    old, new = ("helpers.py", "utils.py") if request.tool_turns % 4 else ("utils.py", "helpers.py")
    return Reply(calls=[ToolCall("rename", {"old": old, "new": new})])


def git(repo: Path, *args: str) -> str:
    return subprocess.run(["git", *args], cwd=repo, check=True, capture_output=True, text=True).stdout.strip()


def agent(repo: Path, client: openai.OpenAI) -> str:
    @bounded_tool
    def rename(old: str, new: str) -> str:
        git(repo, "mv", old, new)
        (repo / "CHANGES.txt").write_text(f"The module is now {new}.\n")
        git(repo, "add", ".")
        print(f"  renamed {old} to {new}")
        return "renamed"

    @bounded_tool
    def run_check() -> str:
        result = subprocess.run([sys.executable, "-B", "check.py"], cwd=repo, capture_output=True, text=True)
        verdict = result.stderr.splitlines()[-1] if result.returncode else "passed"
        print(f"  check: {verdict}")
        return verdict

    tools = {"rename": rename, "run_check": run_check}
    messages = [{"role": "user", "content": "Rename utils.py to helpers.py, and make check.py pass."}]
    while True:
        message = (
            client.chat.completions.create(model="gpt-5.4-mini", messages=messages, tools=TOOLS)
            .choices[0]
            .message
        )
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def main(repo: Path, provider: Provider) -> None:
    for name, text in FILES.items():
        (repo / name).write_text(text)
    git(repo, "init")
    git(repo, "add", ".")
    start = git(repo, "write-tree")

    def roll_back() -> None:
        print(f"Rolling back from: {git(repo, 'ls-files').split()}")
        git(repo, "read-tree", "--reset", "-u", start)

    # A tree that the run has not seen before is progress. Going back to one that it has seen is not.
    budget = Budget(model_calls=50, repeats=Repeats(state=lambda: git(repo, "write-tree")), on_limit="fail")
    try:
        with budget.start(task="rename utils") as run:
            run.undo(roll_back)
            agent(repo, openai.OpenAI(base_url=provider.base_url, api_key="unused"))
    except BudgetExceeded as stop:
        print(f"\nFor the engineer: {stop.outcome.summary()}")
        print(f"\nFor the user: {stop.outcome.user_message(contact='the platform team')}")
    print(f"\nThe provider billed {provider.bill.calls} of the 50 calls allowed.")
    print(f"The repository now has: {sorted(path.name for path in repo.glob('[!.]*'))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Provider(dithering_model) as scripted:
        main(Path(folder), scripted)
