"""What keeps the core easy to follow, beside the import rules."""

import ast
import pathlib
import sys

import loopbound
from loopbound import Budget
from tests.core.agents import ask

CORE = pathlib.Path(loopbound.__file__).parent
STATE = {"run", "tree", "parent", "stopping", "wrap_up", "tally", "work", "messages", "bounds", "clock"}


def names_before_the_last(node):
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
        yield node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def test_a_runs_state_is_assigned_only_by_its_owner():
    layers = ("calls", "lifecycle", "transports", "api", "adapter")
    writes = [
        f"{path.relative_to(CORE)}:{node.lineno}"
        for layer in layers
        for path in (CORE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.Subscript)
        and not isinstance(node.ctx, ast.Load)
        and STATE & set(names_before_the_last(node))
    ]
    assert writes == []


def test_a_warm_request_enters_few_functions(provider, client):
    entered = set()

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(str(CORE)) and code.co_name[0] != "<":
            entered.add((pathlib.Path(code.co_filename).relative_to(CORE).as_posix(), code.co_qualname))

    provider.script = lambda request: f"Answer {request.number}."
    with Budget(model_calls=100, tokens=10**6, seconds=600, usd=100).start():
        for number in range(4):
            sys.setprofile(note if number == 3 else None)
            try:
                ask(client, messages=[{"role": "user", "content": f"Question {number}"}])
            finally:
                sys.setprofile(None)
    assert 20 < len(entered) <= 117, sorted(entered)
