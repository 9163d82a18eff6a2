"""What keeps the core easy to follow, beside the import rules."""

import pathlib
import sys

import loopbound
from loopbound import Budget
from loopbound.lifecycle import plugins
from tests.core.agents import ask
from tests.pages import ROOT, blocks

CORE = pathlib.Path(loopbound.__file__).parent


def test_a_warm_request_enters_few_functions(provider, client):
    entered = set()

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(str(CORE)) and code.co_name[0] != "<":
            entered.add((pathlib.Path(code.co_filename).relative_to(CORE).as_posix(), code.co_qualname))

    provider.script = lambda request: f"Answer {request.number}."
    with Budget(usd=2).start():
        for number in range(4):
            sys.setprofile(note if number == 3 else None)
            try:
                ask(client, model="gpt-5", messages=[{"role": "user", "content": f"Question {number}"}])
            finally:
                sys.setprofile(None)
    # What earlier tests taught this process, or a new minute's prices, can add a few.
    assert 20 < len(entered) <= 195, sorted(entered)


def test_the_manuals_plug_in_is_short_and_needs_only_the_list(provider, client, monkeypatch):
    [source] = [block for block in blocks(ROOT / "docs/architecture.md", "python") if "(Plugin)" in block]
    assert len(source.splitlines()) < 30
    exec(source, names := {})
    monkeypatch.setattr(plugins, "PLUGINS", [*plugins.PLUGINS, names["AllowedModels"]])
    monkeypatch.setenv("ALLOWED_MODELS", "gpt-5-mini")
    outcome = Budget().run(lambda: [ask(client, model=model) for model in ("gpt-5-mini", "gpt-5")])
    assert (outcome.stop.bound, [request.model for request in provider.requests]) == (
        "allowed_models",
        ["gpt-5-mini"],
    )
