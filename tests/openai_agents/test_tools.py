"""Every kind of tool that the SDK has is governed."""

import asyncio
import sys
from unittest.mock import Mock

import agents.tool
import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    LocalShellTool,
    Runner,
    ShellTool,
    ToolGuardrailFunctionOutput,
    WebSearchTool,
    function_tool,
    tool_input_guardrail,
)
from agents.mcp import MCPServerStdio
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseComputerToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)
from openai.types.responses.response_output_item import LocalShellCall

from loopbound import Breaker, Budget, BudgetExceeded, Repeats, ToolRule
from loopbound.testing import answers, finishes, never_finishes, repeats
from loopbound_openai_agents import BudgetHooks
from tests.openai_agents.kit import Scripted, agent_on, run, search_tool, stopped


def shell(ran, **ids):
    call = ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["ls"]}, **ids)
    return ShellTool(executor=ran), call


def local_shell(ran, **ids):
    action = {"type": "exec", "command": ["ls"], "env": {}}
    return LocalShellTool(executor=ran), LocalShellCall(type="local_shell_call", action=action, **ids)


def apply_patch(ran, **ids):
    operation = {"type": "delete_file", "path": "a.txt"}
    call = ResponseApplyPatchToolCall(type="apply_patch_call", operation=operation, **ids)
    return ApplyPatchTool(editor=Mock(delete_file=ran)), call


def custom(ran, status, **ids):
    call = ResponseCustomToolCall(type="custom_tool_call", name="sql", input="select 1", **ids)
    return CustomTool(name="sql", description="Run a query.", on_invoke_tool=ran), call


def computer(ran, **ids):
    call = ResponseComputerToolCall(
        type="computer_call", action={"type": "screenshot"}, pending_safety_checks=[], **ids
    )
    screen = type("Screen", (Computer,), dict.fromkeys(Computer.__abstractmethods__, ran))
    return ComputerTool(computer=screen()), call


def agent_calling(kind, times):
    ran = Mock(return_value="done")
    made = [kind(ran, id=f"item_{n}", call_id=f"call_{n}", status="completed") for n in range(times)]
    model = Scripted([*([call] for _, call in made), "Done."])
    return Agent(name="operator", model=model, tools=[made[0][0]]), ran


@pytest.mark.parametrize("kind", [shell, local_shell, apply_patch, custom, computer])
def test_a_tool_cap_holds_for_each_kind_of_local_tool(kind):
    agent, ran = agent_calling(kind, 4)
    outcome = stopped(agent, hooks=BudgetHooks(Budget(tool_calls=2, repeats=None))).outcome
    assert (ran.call_count, outcome.stop.bound, outcome.tools) == (2, "tool_calls", {agent.tools[0].name: 2})
    kinds = [item["type"] for item in outcome.partial[1:]]
    assert kinds[1::2] == [f"{call}_output" for call in kinds[::2]]


@pytest.mark.parametrize("kind", [shell, apply_patch, custom])
def test_a_local_tool_pauses_for_approval(kind):
    agent, ran = agent_calling(kind, 1)
    hooks = BudgetHooks(Budget(tools={"*": ToolRule(approve=True)}))
    state = run(agent, hooks=hooks).to_state()
    assert (ran.call_count, hooks.outcome.status) == (0, "paused")
    state.approve(*state.get_interruptions())
    assert run(agent, state, hooks=hooks).final_output == "Done."
    assert (ran.call_count, hooks.outcome.usage.tool_calls, hooks.outcome.usage.model_calls) == (1, 1, 2)


def test_a_failing_shell_opens_its_breaker(tmp_path):
    agent, ran = agent_calling(shell, 4)
    ran.side_effect = OSError("no shell")
    rules = {"shell": ToolRule(breaker=Breaker(failures=2))}
    budget = Budget(tools=rules, repeats=None, store=f"sqlite:///{tmp_path}/ledger.db")
    assert (stopped(agent, hooks=BudgetHooks(budget)).outcome.stop.bound, ran.call_count) == ("breaker", 2)


needs_marked_timeouts = pytest.mark.skipif(
    not hasattr(agents.tool, "_invoke_function_tool_with_metadata"),
    reason="this release of the SDK gives a timeout's message as an ordinary result",
)


def broken(query: str) -> str:
    """Search for something."""
    raise ConnectionError("the backend is down")


async def slow(query: str) -> str:
    """Search for something."""
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "tool",
    [
        function_tool(broken),
        function_tool(broken, failure_error_function=lambda context, error: "Try later."),
        pytest.param(function_tool(slow, timeout=0.01), marks=needs_marked_timeouts),
    ],
    ids=["default_message", "own_message", "timeout"],
)
def test_a_failure_that_the_sdk_turns_into_a_result_opens_the_breaker(provider, tool, tmp_path):
    provider.script, rules = never_finishes(), {"*": ToolRule(breaker=Breaker(failures=2))}
    budget = Budget(tools=rules, store=f"sqlite:///{tmp_path}/ledger.db")
    outcome = stopped(agent_on(provider, tools=[tool]), hooks=BudgetHooks(budget)).outcome
    assert (outcome.stop.bound, outcome.usage.tool_calls) == ("breaker", 2)


def test_a_call_that_a_guardrail_rejects_costs_nothing_and_can_still_be_a_loop(provider):
    provider.script = repeats()
    reject = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("Not allowed."))
    agent = agent_on(provider, tools=[search_tool(tool_input_guardrails=[reject])])
    budget = Budget(tools={"search": ToolRule(usd=1)}, repeats=Repeats(limit=3))
    outcome = stopped(agent, hooks=BudgetHooks(budget)).outcome
    assert (outcome.stop.bound, outcome.usage.tool_calls, outcome.usage.usd) == (
        "repeats",
        0,
        provider.bill.usd,
    )
    assert provider.bill.calls <= 4


MCP_SERVER = """
try:
    from mcp.server import MCPServer
except ImportError:  # its name before mcp 2
    from mcp.server import FastMCP as MCPServer

server = MCPServer("library")

@server.tool()
def search(query: str) -> str:
    raise ConnectionError("the backend is down")

server.run()
"""


def test_an_mcp_tool_is_counted_and_its_errors_open_the_breaker(provider, tmp_path):
    provider.script, rules = never_finishes(), {"search": ToolRule(breaker=Breaker(failures=2))}
    hooks = BudgetHooks(Budget(tools=rules, store=f"sqlite:///{tmp_path}/ledger.db"))

    async def research():
        params = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
        async with MCPServerStdio(params, client_session_timeout_seconds=60) as server:
            with pytest.raises(BudgetExceeded):
                await Runner.run(agent_on(provider, tools=[], mcp_servers=[server]), "Go.", hooks=hooks)

    asyncio.run(research())
    assert (hooks.outcome.stop.bound, hooks.outcome.tools) == ("breaker", {"search": 2})


def test_a_hosted_tool_is_charged_on_the_wire_and_makes_the_run_soft(provider):
    provider.script, hooks = answers(), BudgetHooks(Budget(usd=1))
    run(agent_on(provider, tools=[WebSearchTool()]), hooks=hooks)
    assert (hooks.outcome.hard, hooks.outcome.usage.tokens) == (False, provider.bill.tokens)


def test_tools_are_governed_under_a_bare_budget_once_the_adapter_has_been_used(provider):
    provider.script, queries = finishes(after=5), []
    BudgetHooks()
    outcome = Budget(tool_calls=2).run(lambda: run(agent_on(provider, tools=[search_tool(queries)])))
    assert (len(queries), outcome.stop.bound, provider.bill.calls) == (2, "tool_calls", 3)
