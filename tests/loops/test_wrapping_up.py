"""A wrap-up comes in time, has room for a real answer, and keeps the tool that the answer goes through."""

import json
import time
from decimal import Decimal

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent

from loopbound import Budget, bounded_tool
from loopbound.dialects.answer_tool import keeping_answer_tool
from loopbound.dialects.converse import Converse
from loopbound.testing import Reply, ToolCall, finishes, hangs, never_finishes
from tests.loops.agents import SCHEMA, Tool, chat
from tests.wire.sdks import Caller


def slowly(script, seconds):
    return lambda r: (
        Reply(calls=script(r).calls, delay=seconds) if r.tools else Reply("Found.", delay=seconds)
    )


def test_slow_tools_count_towards_the_time_that_is_kept(provider):
    provider.script = slowly(never_finishes(), 0.2)
    tool = Tool(lambda n: time.sleep(1.2) or n)
    outcome = Budget(seconds=4, on_limit="wrap_up").run(lambda: chat(tool.offer))
    assert (outcome.stop.bound, outcome.answer) == ("seconds", "Found.")
    assert "keeping the rest to wrap up" in outcome.stop.detail


def test_a_sub_agent_is_cut_short_so_that_the_agent_can_answer(provider):
    provider.script = slowly(never_finishes(), 0.3)
    hire = bounded_tool(lambda query: chat(Tool(str).offer, query), name="hire")
    outcome = Budget(seconds=2.5, on_limit="wrap_up").run(lambda: chat({"hire": hire}))
    assert (outcome.stop.bound, outcome.answer) == ("seconds", "Found.")
    assert "Find it." in provider.requests[-1].text


def test_a_run_with_time_to_spare_is_not_wrapped_up(provider):
    provider.script = finishes(after=5)
    assert Budget(seconds=30, on_limit="wrap_up").run(lambda: chat(Tool(str).offer)).value == "Done."


@pytest.mark.parametrize("seconds", [0, 0.5])
def test_the_deadline_is_still_hard(provider, seconds):
    provider.script = hangs()
    outcome = Budget(seconds=seconds, on_limit="wrap_up").run(lambda: chat(Tool().offer))
    assert (outcome.stop.bound, outcome.answer, outcome.usage.seconds < 8) == ("seconds", None, True)


@pytest.mark.parametrize(
    ("limits", "answer"),
    [
        ({"usd": "0.25"}, 3500),
        ({"usd": "0.25", "reply_tokens": 8000}, 7500),
        ({"tokens": 60_000}, 3500),
        ({"output_tokens": 4000}, 900),
    ],
)
def test_short_tool_turns_leave_room_for_a_long_answer(provider, limits, answer):
    def script(request):
        if request.tools:
            return Reply(calls=never_finishes()(request).calls, output_tokens=300, reasoning_tokens=260)
        return Reply("The report.", output_tokens=answer, reasoning_tokens=answer // 3)

    provider.script = script
    budget = Budget(on_limit="wrap_up", **limits)
    outcome = Caller("chat").run(
        budget, provider.url, turns=99, tools=True, model="gpt-5", question="a " * 4000
    )
    assert (outcome.answer, outcome.warnings) == ("The report.", ())
    assert provider.bill.calls > 8
    assert provider.bill.usd <= Decimal(limits.get("usd", 5))


def test_a_reply_that_is_cut_to_keep_that_room_is_followed_by_the_wrap_up(provider):
    provider.script = lambda request: Reply("Hm.", output_tokens=9000) if request.tools else "The report."
    outcome = Budget(output_tokens=8000, on_limit="wrap_up").run(lambda: chat(Tool().offer))
    assert (outcome.stop.bound, outcome.answer, provider.bill.calls) == ("output_tokens", "The report.", 2)
    assert provider.bill.output_tokens <= 8000


class Report(BaseModel):
    summary: str


def reporting(request):
    if len(request.tools) == 1:
        return Reply(calls=[ToolCall(request.tools[0], {"summary": "Half done."})])
    return never_finishes()(request) if request.tools else "Half done."


def test_an_agent_that_answers_through_a_tool_gets_its_structured_answer(provider):
    provider.script = reporting
    agent, reports = Agent("openai-chat:gpt-5", output_type=Report), []
    agent.tool_plain(name="search")(lambda query: f"found {query}")
    outcome = Budget(model_calls=3, on_limit="wrap_up").run(
        lambda: reports.append(agent.run_sync("Go.").output)
    )
    assert (reports, provider.bill.calls) == ([Report(summary="Half done.")], 3)
    assert (outcome.status, json.loads(outcome.answer)) == ("incomplete", {"summary": "Half done."})


def bodies(names, required):
    """One request in each API."""
    user = [{"role": "user", "content": "Go."}]
    chat = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in names]
    flat = [{"type": "function", "name": name, "parameters": SCHEMA} for name in names]
    claude = [{"name": name, "input_schema": SCHEMA} for name in names]
    gemini = [{"functionDeclarations": [{"name": name, "parameters": SCHEMA} for name in names]}]
    choice = "required" if required else "auto"
    return {
        "/v1/chat/completions": {"model": "gpt-5", "messages": user, "tools": chat, "tool_choice": choice},
        "/v1/responses": {"model": "gpt-5", "input": user, "tools": flat, "tool_choice": choice},
        "/v1/messages": {"model": "claude-sonnet-5", "max_tokens": 99, "messages": user, "tools": claude}
        | {"tool_choice": {"type": "any" if required else "auto"}},
        "/v1beta/models/gemini-2.5-pro:generateContent": {"tools": gemini}
        | {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]}
        | {"toolConfig": {"functionCallingConfig": {"mode": "ANY" if required else "AUTO"}}},
    }


@pytest.mark.parametrize(
    ("names", "required", "kept"),
    [
        (["search", "Report"], True, ["Report"]),
        (["submit_answer", "search"], True, ["submit_answer"]),
        (["structured_output", "search"], False, ["structured_output"]),
        (["search", "submit_order"], False, []),
    ],
)
def test_which_tool_the_last_call_keeps_on_each_api(provider, names, required, kept):
    provider.script = reporting
    with openai.DefaultHttpxClient(base_url=provider.url) as client:
        for path, body in bodies(names, required).items():
            outcome = Budget(model_calls=1, on_limit="wrap_up").run(lambda: client.post(path, json=body))  # noqa: B023
            assert provider.requests[-1].tools == kept
            assert "Half done." in outcome.answer


def test_bedrock_is_made_to_call_the_answer_tool():
    config = {
        "tools": [{"toolSpec": {"name": name}} for name in ("search", "Report")],
        "toolChoice": {"any": {}},
    }
    body = json.dumps({"messages": [], "toolConfig": config}).encode()
    request, _ = keeping_answer_tool(Converse.of(body, "", "/model/amazon.nova-pro-v1:0/converse", False))
    assert request.data["toolConfig"] == config | {"toolChoice": {"tool": {"name": "Report"}}}


def test_a_server_that_cannot_be_made_to_call_a_tool_is_asked_for_text(provider):
    provider.script = lambda request: Reply(status=400) if request.tools else "Half done."
    path, body = next(iter(bodies(["search", "Report"], True).items()))
    with openai.DefaultHttpxClient(base_url=provider.url) as client:
        assert (
            Budget(model_calls=1, on_limit="wrap_up").run(lambda: client.post(path, json=body)).answer
            == "Half done."
        )
