"""The pages on libraries that only the manual uses: `uv run nox -s neighbours`."""

import os

import nbformat
from nbclient import NotebookClient

from tests.pages import ROOT, blocks, pages_of

test_celery = pages_of("celery")
test_deepagents = pages_of("deepagents")

ASYNC_CELL = """
async def ask():
    await openai.AsyncOpenAI().responses.create(model="gpt-5.4-mini", input="Hello.")

print((await budget.arun(ask, tenant="me")).status)
"""


def test_the_notebook_in_a_real_kernel_keeps_its_days_spend_through_a_restart(provider, tmp_path):
    page = ROOT / "docs" / "how-to" / "notebooks.md"
    total = "print(loopbound.open_store().tenants()[0].spent.model_calls)"
    cells = [nbformat.v4.new_code_cell(code) for code in (*blocks(page, "python"), ASYNC_CELL, total)]
    env = {name: value for name, value in os.environ.items() if name != "LOOPBOUND_STORE"}

    for calls in (2, 4):
        notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells)).execute(cwd=tmp_path, env=env)
        printed = "".join(output["text"] for cell in notebook.cells for output in cell.outputs)

        assert printed == "".join([*blocks(page, "output"), f"complete\n{calls}\n"])
        assert provider.bill.calls == calls
