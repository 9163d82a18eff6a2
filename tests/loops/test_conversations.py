"""Which requests count as one conversation: only there is a step a repeat."""

import asyncio

import anthropic
import openai
import pytest

from loopbound import Budget, Repeats, bounded_model, bounded_tool, testing, trim_messages
from loopbound.testing import Reply
from tests.loops.agents import SCHEMA

PREAMBLE = "Label the document as spam or ham. " * 100
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
DOCUMENTS = {
    "short": lambda n: f"doc {n}",
    "differing at the end": lambda n: f"{PREAMBLE}{n}",
    "differing at the start": lambda n: f"{n}{PREAMBLE}",
    "differing in the middle": lambda n: f"{PREAMBLE}{n}{PREAMBLE}",
    "of growing length": lambda n: f"{PREAMBLE}{n} {'word ' * n}",
}


@pytest.mark.parametrize("document", DOCUMENTS.values(), ids=DOCUMENTS)
def test_one_label_for_many_documents_is_no_loop_on_any_api(provider, document):
    provider.script = ["spam"]
    with openai.OpenAI() as gpt, anthropic.Anthropic() as claude:
        asks = [
            lambda messages: gpt.chat.completions.create(model="gpt-4o-mini", messages=messages),
            lambda messages: gpt.responses.create(model="gpt-4o-mini", input=messages[0]["content"]),
            lambda messages: claude.messages.create(
                model="claude-haiku-4-5", max_tokens=50, messages=messages
            ),
            bounded_model(lambda messages: "spam"),
            lambda messages: bounded_model(lambda text: "spam")(messages[0]["content"]),
        ]
        for ask in asks:
            with Budget().start():
                for n in range(12):
                    ask([{"role": "user", "content": document(n)}])
    assert provider.bill.calls == 36


class Terse:
    """Like an array or a data frame, whose repr leaves most of it out."""

    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return "Terse(...)"


class Plain:
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize("kind", [Terse, Plain])
def test_one_label_for_many_objects_is_no_loop(kind):
    classify = bounded_model(lambda document: "spam")
    assert Budget().run(lambda: [classify(kind(f"doc {n}")) for n in range(12)]).status == "complete"


@pytest.mark.parametrize("form", [list, "\n".join], ids=["list", "text"])
def test_a_function_given_a_growing_history_is_one_conversation(form):
    asked = []
    model = bounded_model(lambda history: asked.append(1) or "Action: search")
    search = bounded_tool(lambda: "nothing", name="search")

    def agent():
        history = ["Find it."]
        while True:
            history += [model(form(history)), search()]

    assert Budget(repeats=Repeats(limit=2)).run(agent).stop.bound == "repeats"
    assert len(asked) == 3


async def search_for_ever(client, task, shorten=list):
    messages = [{"role": "user", "content": task}]
    while True:
        reply = await client.chat.completions.create(
            model="gpt-4o-mini", messages=shorten(messages), tools=TOOLS
        )
        message = reply.choices[0].message
        messages += [
            message,
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "nothing"},
        ]


def test_two_agents_that_loop_side_by_side_are_stopped(provider):
    provider.script = lambda request: Reply(calls=testing.repeats()(request).calls, delay=0.05)

    async def both():
        async with openai.AsyncOpenAI() as client:
            await asyncio.gather(*(search_for_ever(client, task) for task in "ab"))

    assert asyncio.run(Budget(model_calls=40).arun(both)).stop.bound == "repeats"
    assert provider.bill.calls <= 10


def test_a_loop_is_found_in_a_history_that_is_being_trimmed(provider):
    provider.script = testing.repeats()

    async def agent():
        async with openai.AsyncOpenAI() as client:
            await search_for_ever(client, "Find it.", lambda messages: trim_messages(messages, 0))

    assert asyncio.run(Budget(model_calls=40).arun(agent)).stop.bound == "repeats"
    assert provider.bill.calls <= 6
