"""An agent whose history is replaced by a summary is still the same agent."""

import openai
import pytest

from loopbound import Budget
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import SCHEMA, Tool, use

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
TASK = {"role": "user", "content": "Review the code."}


def reader(files):
    """Reads each of `files`, and words each summary anew."""
    files = iter(files)

    def script(request):
        if not request.tools:
            return f'## Notes\nBy request {request.number}, "some" files were read. Café time.'
        return Reply(calls=[ToolCall("read", {"query": name})]) if (name := next(files, None)) else "Done."

    return script


def compacting(tool, keep, quote):
    """After three reads, swap all but the last `keep` messages for a summary."""
    messages = [TASK]
    with openai.OpenAI() as client:
        while True:
            if len(messages) >= 7:
                shown = [{"role": "user", "content": repr(messages)}] if quote else messages
                asked = [*shown, {"role": "user", "content": "Summarise this."}]
                summary = (
                    client.chat.completions.create(model="gpt-5-mini", messages=asked).choices[0].message
                )
                kept = messages[len(messages) - keep :]
                messages = [TASK, {"role": "user", "content": f"So far: {summary.content}"}, *kept]
            reply = client.chat.completions.create(model="gpt-5", messages=messages, tools=TOOLS)
            if not (message := reply.choices[0].message).tool_calls:
                return message.content
            result = use(tool.offer["read"], {"query": message.tool_calls[0].function.arguments[11:-2]})
            messages += [
                message,
                {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result},
            ]


ways = pytest.mark.parametrize(
    ("keep", "quote", "wrapped"), [(0, True, True), (0, False, False), (2, True, False), (2, False, True)]
)


@ways
def test_reading_summarising_and_reading_again_is_a_loop(provider, keep, quote, wrapped):
    provider.script = reader(["a.py", "b.py", "c.py", "d.py"] * 20)
    tool = Tool(lambda n: "import os", "read", wrapped)
    outcome = Budget(model_calls=200).run(lambda: compacting(tool, keep, quote))
    assert outcome.stop.bound == "repeats"
    assert 8 <= tool.runs <= 12


@ways
def test_reading_one_file_again_after_each_summary_is_no_loop(provider, keep, quote, wrapped):
    provider.script = reader([name for n in range(8) for name in ("plan.md", "plan.md", f"{n}.py")])
    tool = Tool(lambda n: "import os", "read", wrapped)
    assert Budget(model_calls=200).run(lambda: compacting(tool, keep, quote)).value == "Done."


def test_a_new_draft_after_the_same_lookup_is_progress(provider):
    lookup = Reply(calls=[ToolCall("read", {"query": "style.md"})])
    provider.script = lambda request: f"This is draft {request.number}." if request.tool_turns else lookup
    with openai.OpenAI() as client, Budget().start():
        draft = "Nothing yet."
        for _ in range(8):
            messages = [{"role": "user", "content": f"Improve: {draft}"}]
            asked = client.chat.completions.create(model="gpt-5", messages=messages, tools=TOOLS).choices[0]
            result = {"role": "tool", "tool_call_id": asked.message.tool_calls[0].id, "content": "Be brief."}
            messages += [asked.message, result]
            reply = client.chat.completions.create(model="gpt-5", messages=messages, tools=TOOLS)
            draft = reply.choices[0].message.content
    assert provider.bill.calls == 16
