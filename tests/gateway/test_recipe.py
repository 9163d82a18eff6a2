"""The manual's recipe for a CI job, as it is written there."""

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
    [command] = blocks(ROOT / "docs" / "how-to" / "batch.md", "sh")
    words = shlex.split(command.removeprefix("loopbound run"))
    Path("review.py").write_text(REVIEW)
    provider.script = script
    result = run(*(sys.executable if word == "python" else word for word in words))
    assert (result.status, provider.bill.calls) == (status, calls), result.err
