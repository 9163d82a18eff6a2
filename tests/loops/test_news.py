"""Anything new that the model is shown is progress, and equal requests are samples."""

import base64
import uuid

import httpx
import openai
import pytest

from loopbound import Budget, Repeats, bounded_tool
from loopbound.testing import Reply, ToolCall
from tests.loops.agents import SCHEMA, Tool, chat

TOOLS = [{"type": "function", "function": {"name": "scroll", "parameters": SCHEMA}}]
SCROLL = Reply(calls=[ToolCall("scroll", {"query": "down"})])


def picture(screen):
    return base64.b64encode(f"screen {screen}".encode() * 1000).decode()


def post(provider, path, **body):
    return httpx.post(provider.url + path, json=body).raise_for_status().json()


def on_chat(provider, history, scroll, shown):
    said = post(provider, "/v1/chat/completions", model="gpt-5", messages=history, tools=TOOLS)
    said = said["choices"][0]["message"]
    if calls := said.get("tool_calls"):
        return [said, {"role": "tool", "tool_call_id": calls[0]["id"], "content": scroll()}, *shown]
    return None


def in_a_user_turn(provider, history, scroll, screen):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture(screen)}"}}
    return on_chat(provider, history, scroll, [{"role": "user", "content": [image]}])


def link(screen):
    return f"https://shots.example/{uuid.uuid5(uuid.NAMESPACE_URL, screen)}.png"


def as_a_link(provider, history, scroll, screen):
    image = {"type": "image_url", "image_url": {"url": link(screen)}}
    return on_chat(provider, history, scroll, [{"role": "user", "content": [image]}])


def as_a_link_in_the_result(provider, history, scroll, screen):
    if turns := on_responses(provider, history, scroll, screen):
        turns[-2]["output"] = [{"type": "input_image", "image_url": link(screen)}]
    return turns and turns[:-1]


def as_page_text(provider, history, scroll, screen):
    page = f"Shop\nIt is 10:00:{len(history):02}.\nItem {screen}"
    return on_chat(provider, history, scroll, [{"role": "user", "content": page}])


def added_to_the_result(provider, history, scroll, screen):
    return on_chat(provider, history, lambda: f"{scroll()}\nItem {screen}", [])


def on_responses(provider, history, scroll, screen):
    tools = [{"type": "function", "name": "scroll", "parameters": SCHEMA}]
    said = post(provider, "/v1/responses", model="gpt-5", input=history, tools=tools)["output"]
    if "call_id" not in said[-1]:
        return None
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{picture(screen)}"}
    result = {"type": "function_call_output", "call_id": said[-1]["call_id"], "output": scroll()}
    return [*said, result, {"role": "user", "content": [image]}]


def beside_claude_s_result(provider, history, scroll, screen):
    body = {
        "model": "claude-haiku-4-5",
        "max_tokens": 99,
        "tools": [{"name": "scroll", "input_schema": SCHEMA}],
    }
    said = post(provider, "/v1/messages", messages=history, **body)["content"]
    if "id" not in said[-1]:
        return None
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": picture(screen)},
    }
    result = {"type": "tool_result", "tool_use_id": said[-1]["id"], "content": scroll()}
    return [{"role": "assistant", "content": said}, {"role": "user", "content": [result, image]}]


def inside_gemini_s_result(provider, history, scroll, screen):
    contents = [{"role": "user", "parts": [{"text": "Find the price."}]}, *history[1:]]
    tools = [{"functionDeclarations": [{"name": "scroll", "parameters": SCHEMA}]}]
    said = post(provider, "/v1beta/models/gemini-2.5-flash:generateContent", contents=contents, tools=tools)
    said = said["candidates"][0]["content"]
    if not (call := said["parts"][-1].get("functionCall")):
        return None
    image = {"inlineData": {"mimeType": "image/png", "data": picture(screen)}}
    result = {name: call[name] for name in call.keys() - {"args"}} | {"response": {"output": scroll()}}
    return [said, {"role": "user", "parts": [{"functionResponse": result | {"parts": [image]}}]}]


@pytest.mark.parametrize(
    "turn",
    [
        in_a_user_turn,
        as_a_link,
        as_a_link_in_the_result,
        as_page_text,
        added_to_the_result,
        on_responses,
        beside_claude_s_result,
        inside_gemini_s_result,
    ],
)
@pytest.mark.parametrize(
    "wrap", [lambda fn: bounded_tool(fn, "scroll"), lambda fn: fn], ids=["wrapped", "bare"]
)
@pytest.mark.parametrize(
    ("screens", "calls"), [("abcdefgh", 9), ("aaaaaaaa", 4)], ids=["new screens", "a frozen screen"]
)
def test_a_browser_agent_may_scroll_while_its_screen_changes(provider, turn, wrap, screens, calls):
    provider.script = [SCROLL] * 8 + ["It is $12."]
    scroll, screens = wrap(lambda query: "ok"), iter(screens + "z")

    def agent():
        history = [{"role": "user", "content": "Find the price."}]
        while more := turn(provider, history, lambda: scroll(query="down"), next(screens)):
            history += more

    outcome = Budget().run(agent)
    assert (provider.bill.calls, outcome.status == "complete") == (calls, calls == 9)


def say(client, *turns):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return client.chat.completions.create(model="gpt-5-mini", messages=messages).choices[0].message.content


def test_a_screen_that_another_agent_has_seen_is_new_to_this_one(provider):
    provider.script = lambda request: SCROLL if request.tool_turns < 6 else "Found."

    def browse(task):
        history = [{"role": "user", "content": task}]
        for screen in range(7):
            history += in_a_user_turn(provider, history, lambda: "Scrolled.", screen) or ()

    outcome = Budget().run(lambda: [browse(task) for task in ("Find a lamp.", "Find a chair.")])

    assert (outcome.status, provider.bill.calls) == ("complete", 14)


def test_a_task_that_is_done_again_is_a_new_conversation_if_the_server_keeps_its_history(provider):
    provider.script = lambda request: "Found." if request.tool_turns else SCROLL
    asked = {"model": "gpt-5", "tools": [{"type": "function", "name": "scroll", "parameters": SCHEMA}]}

    def attempt():
        first = post(provider, "/v1/responses", input="Find a lamp.", **asked)
        result = {
            "type": "function_call_output",
            "call_id": first["output"][-1]["call_id"],
            "output": "A lamp.",
        }
        post(provider, "/v1/responses", input=[result], previous_response_id=first["id"], **asked)

    outcome = Budget().run(lambda: [attempt() for _ in range(5)])

    assert (outcome.status, provider.bill.calls) == ("complete", 10)


def test_one_label_for_many_documents_in_one_chat_is_no_loop(provider):
    provider.script, turns = ["spam"], []
    with openai.OpenAI() as client, Budget().start():
        for n in range(12):
            turns += [f"Label document {n}.", say(client, *turns, f"Label document {n}.")]
    assert provider.bill.calls == 12


@pytest.mark.parametrize("examples", [(), ("Label: awful", "negative")], ids=["plain", "few-shot"])
def test_equal_requests_are_samples(provider, examples):
    provider.script = ["positive"]
    rows = ["great"] * 40 + ["a bit late"] + ["thanks"] * 15
    with openai.OpenAI() as client:
        outcome = Budget(usd=5).run(lambda: [say(client, *examples, f"Label: {row}") for row in rows])
    assert outcome.value == ["positive"] * 56


VERDICT = Reply(calls=[ToolCall("scroll", {"query": "spam"})])


@pytest.mark.parametrize("reply", [VERDICT, "spam"], ids=["an answer by tool call", "no use for the tool"])
@pytest.mark.parametrize(("rows", "calls"), [(12, 12), (99, 52)])
def test_equal_requests_that_offer_a_tool_are_samples_too(provider, reply, rows, calls):
    provider.script, asked = [reply], [{"role": "user", "content": "Is this spam?"}]
    outcome = Budget(usd=5).run(lambda: [on_chat(provider, asked, str, []) for _ in range(rows)])
    assert (provider.bill.calls, outcome.status == "complete") == (calls, calls == rows)


def test_a_tool_that_runs_for_each_equal_request_is_a_loop(provider):
    provider.script, asked, tool = [SCROLL], [{"role": "user", "content": "Go."}], Tool(name="scroll")
    scroll = tool.offer["scroll"]
    outcome = Budget().run(
        lambda: [on_chat(provider, asked, lambda: scroll(query="down"), []) for _ in range(9)]
    )
    assert (outcome.stop.bound, provider.bill.calls, tool.runs) == ("repeats", 4, 3)


def test_best_of_five_may_come_later_in_a_chat(provider):
    provider.script = ["Hello.", "Paris."]
    with openai.OpenAI() as client, Budget().start():
        turns = ["Hi.", say(client, "Hi."), "What is the capital of France?"]
        assert [say(client, *turns) for _ in range(5)] == ["Paris."] * 5


@pytest.mark.parametrize(("repeats", "calls"), [(Repeats(), 52), (Repeats(ignore_results=True), 4)])
def test_asking_one_thing_for_ever_is_still_a_loop(provider, repeats, calls):
    provider.script = ["not JSON"]
    with openai.OpenAI() as client:
        outcome = Budget(usd=5, repeats=repeats).run(
            lambda: [say(client, "Answer in JSON.") for _ in range(99)]
        )
    assert (outcome.stop.bound, provider.bill.calls) == ("repeats", calls)


@pytest.mark.parametrize(("draft", "status"), [("Draft {}.", "complete"), ("It is ready.", "incomplete")])
def test_a_router_s_retries_are_no_progress_for_the_team(provider, draft, status):
    provider.script = lambda r: "nobody" if r.text.startswith("Pick") else draft.format(r.number)

    def team():
        turns = ["Write a notice."]
        for _ in range(10):
            asked = "\n".join(["Pick the next speaker.", *turns[:1], *turns[1::2], "Name one."])
            say(client, asked, say(client, asked), "That is no speaker's name.")
            turns += [say(client, *turns), "Go on."]

    with openai.OpenAI() as client:
        outcome = Budget(usd=5).run(team)
    assert outcome.status == status
    assert provider.bill.calls == 30 if status == "complete" else provider.bill.calls <= 12


def test_a_tool_that_labels_a_new_document_each_time_is_progress(provider):
    work = Reply(calls=[ToolCall("search", {"query": "next"})])
    provider.script = lambda r: "spam" if not r.tools else work if r.tool_turns < 10 else "Done."
    with openai.OpenAI() as client:
        tool = Tool(lambda n: say(client, f"Label document {n}."))
        assert Budget().run(lambda: chat(tool.offer)).value == "Done."
