"""A rule for a tool is never idle in silence, and a run can go on without a tool."""

import asyncio
import json
import time

import pytest

from loopbound import Breaker, Budget, Rate, ToolRule, bounded_tool
from loopbound.testing import Reply, ToolCall, finishes, never_finishes
from tests.core.agents import HI, run_async


def offer(*names):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    return [{"type": "function", "function": {"name": name, "parameters": schema}} for name in names]


def agent(client, tools):
    history = [*HI]
    while True:
        said = client.chat.completions.create(model="gpt-5", messages=history, tools=offer(*tools))
        if not (message := said.choices[0].message).tool_calls:
            return message.content
        history.append(message)
        for call in message.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


def governed(ran, *names):
    return {each: bounded_tool(lambda name, each=each: ran.append(each) or name, each) for each in names}


@pytest.mark.parametrize("rule", ["send_mail", "sendEmail", "email_send", "sned_email", "mail__send_email"])
def test_a_misspelt_approval_rule_pauses_the_run(provider, client, rule):
    provider.script, ran = finishes(after=1), []
    with pytest.warns(UserWarning, match=f'"{rule}" matches none.*"send_email"'):
        outcome = Budget(tools={rule: ToolRule(approve=True)}).run(
            lambda: agent(client, governed(ran, "send_email"))
        )
    assert (ran, outcome.status, outcome.request.tool) == ([], "paused", "send_email")


@pytest.mark.parametrize(("first", "later"), [("read_email", "send_email"), ("get_file", "set_file")])
def test_a_rule_for_a_tool_of_a_later_agent_is_no_mistake(provider, client, recwarn, first, later):
    provider.script, ran, asked = finishes(after=1), [], []
    budget = Budget(
        tools={later: ToolRule(approve=True)}, approver=lambda request: not asked.append(request.tool)
    )
    outcome = budget.run(lambda: [agent(client, governed(ran, name)) for name in (first, later)])
    assert (ran, asked, outcome.status, outcome.warnings) == ([first, later], [later], "complete", ())
    assert not [each for each in recwarn if "rule" in str(each.message)]


def test_a_rule_that_matches_nothing_is_reported_with_the_nearest_name(provider, client):
    provider.script = finishes(after=1)
    budget = Budget(tools={"web_lookup": ToolRule(calls=3)})
    [warning] = budget.run(lambda: agent(client, governed([], "calculate", "web_search"))).warnings
    assert '"web_lookup" matches none' in warning
    assert 'nearest name is "web_search"' in warning


def test_a_rule_for_a_tool_that_is_not_wrapped_is_reported(provider, client):
    provider.script = finishes(after=1)
    with pytest.warns(UserWarning, match="Wrap it in bounded_tool"):
        Budget(tools={"search": ToolRule(calls=0)}).run(lambda: agent(client, {"search": lambda name: name}))


def test_is_error_adds_to_the_built_in_test():
    results = iter([{"error": "down"}, "1 FAILED", "passed"])
    rule = ToolRule(is_error=lambda result: "FAILED" in result, breaker=Breaker(failures=2, name="runner"))
    tool = bounded_tool(lambda n: next(results), "run_tests")
    outcome = Budget(tools={"run_tests": rule}).run(lambda: [tool(n) for n in range(3)])
    assert (outcome.stop.bound, outcome.tools) == ("breaker", {"run_tests": 2})


@pytest.mark.parametrize(("seconds", "started"), [(30, 2), (0, 4)], ids=["hangs", "healthy"])
def test_a_tool_that_hangs_until_the_deadline_is_a_failure_for_its_breaker(seconds, started):
    orders = []

    @bounded_tool
    async def lookup(order):
        orders.append(order)
        await asyncio.sleep(seconds)

    breaker = Breaker(failures=2, cooldown=600, name=f"backend {seconds}")
    for order in range(4):
        run_async(Budget(seconds=0.5, tools={"lookup": ToolRule(breaker=breaker)}), lambda n=order: lookup(n))
    assert len(orders) == started


def test_a_tool_whose_breaker_is_open_can_be_refused_while_the_run_completes(provider, client):
    provider.script = lambda request: "Done." if "unavailable" in request.text else never_finishes()(request)
    tools = {"search": bounded_tool(lambda name: {"error": "down"}, "search")}
    rule = ToolRule(breaker=Breaker(failures=2, name="refusing"))
    outcome = Budget(tools={"search": rule}, on_limit={"breaker": "refuse"}).run(lambda: agent(client, tools))
    assert (outcome.value, outcome.tools, provider.bill.calls) == ("Done.", {"search": 2}, 4)


def test_only_tools_can_be_refused():
    with pytest.raises(ValueError, match="usd cannot refuse"):
        Budget(on_limit={"usd": "refuse"})


@pytest.mark.parametrize(("words", "is_shortened"), [(400_000, True), (400, False)], ids=["huge", "healthy"])
def test_a_huge_tool_result_is_shortened_for_the_wrap_up(provider, client, words, is_shortened):
    fetch = lambda request: Reply(calls=[ToolCall("fetch", {"name": str(request.number)})])  # noqa: E731
    provider.script = lambda request: "The report." if "final answer now" in request.text else fetch(request)
    tools = {"fetch": lambda name: f"page {name} " + "word " * (words if name == "3" else 400) + "the end"}
    outcome = Budget(tokens=100_000, model_calls=5, on_limit="wrap_up").run(lambda: agent(client, tools))
    last = provider.requests[-1].tool_results
    assert (outcome.answer, "left out" in last[2], "left out" in last[1]) == (
        "The report.",
        is_shortened,
        False,
    )
    assert last[2].startswith("page 3") and last[2].endswith("the end")
    assert provider.bill.tokens <= 100_000


def test_a_rule_for_a_tool_that_plain_code_did_not_need_is_no_mistake():
    tools = governed([], "search", "send_email")
    outcome = Budget(tools={"send_email": ToolRule(approve=True)}).run(lambda: tools["search"]("rates"))
    assert (outcome.status, outcome.warnings) == ("complete", ())


def test_a_model_that_keeps_asking_for_a_refused_tool_is_not_blamed_on_the_tool(provider, client):
    provider.script = never_finishes()
    budget = Budget(tool_calls=2, on_limit={"tool_calls": "refuse"})
    stop = budget.run(lambda: agent(client, governed([], "search"))).stop
    assert (stop.bound, "Fix the tool" in stop.detail) == ("repeats", False)
    assert "turned down tool 'search'" in stop.advice


def test_a_breakers_probe_that_waits_for_a_rate_is_still_its_probe(tmp_path):
    results = iter([{"error": "down"}, "up"])
    tool = bounded_tool(lambda n: next(results), "lookup")
    rule = ToolRule(usd=1, breaker=Breaker(failures=1, cooldown=0.01, name="paced"))
    budget = Budget(tools={"lookup": rule}, store=f"sqlite:///{tmp_path}/runs.db")
    caps = [Rate("lookups", usd=1, seconds=0.5)]
    assert budget.run(lambda: [tool(1), time.sleep(0.02), tool(2)], caps=caps).value[-1] == "up"
