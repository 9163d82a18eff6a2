"""The manual's flags for `loopbound run`, round a job of CI."""

import shlex
import sys
from pathlib import Path

import pytest

from loopbound.testing import answers, never_finishes
from tests.pages import ROOT, blocks

REVIEW = """
import openai

client = openai.OpenAI()
while client.responses.create(model="gpt-5", input="Review this.").output_text != "Done.":
    pass
"""


@pytest.mark.parametrize(("script", "status", "calls"), [(answers(), 0, 1), (never_finishes(), 3, 50)])
def test_the_job_passes_when_healthy_and_fails_on_a_runaway(provider, run, script, status, calls):
    [command] = blocks(ROOT / "docs" / "run.md", "sh")
    flags = shlex.split(command.removeprefix("loopbound run").partition(" -- ")[0])
    Path("review.py").write_text(REVIEW)
    provider.script = script
    result = run(*flags, "--", sys.executable, "review.py")
    assert (result.status, provider.bill.calls) == (status, calls), result.err
