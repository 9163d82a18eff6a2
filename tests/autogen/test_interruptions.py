"""Deadlines, cancellation and pauses end a team promptly, and leave it able to go on."""

import asyncio
import contextlib
import os
import threading
import time

import pytest
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent, UserProxyAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow, RoundRobinGroupChat, SelectorGroupChat
from autogen_agentchat.tools import TeamTool
from autogen_core import CancellationToken, SingleThreadedAgentRuntime
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor

from benchmarks.runaways.autogen import agents, search
from loopbound import Budget, BudgetExceeded, Decision, ToolRule, current_run, unpatch
from loopbound.testing import Reply, hangs, never_finishes, repeats
from loopbound_autogen import BudgetTermination
from tests.autogen.kit import HANG, Custom, client_of, on_a_loop, solo, until
from tests.conformance.story import PROMPT_END


def test_a_hung_sync_tool_holds_neither_the_team_nor_the_event_loop(provider):
    release = threading.Event()

    def wait(query: str) -> str:
        return str(release.wait(HANG))

    @on_a_loop
    async def main():
        team = solo(client_of(provider), limit, tools=[wait])
        assert (await team.run(task="Go.")).stop_reason.startswith("incomplete (seconds)")
        assert 'Tool "wait" was still running' in limit.outcome.warnings[0]
        provider.script = ["DONE"]
        assert (await team.run(task="Again.")).stop_reason == "Text 'DONE' mentioned"

    provider.script = never_finishes()
    limit, began = BudgetTermination(Budget(seconds=1.5)), time.monotonic()
    main()
    assert time.monotonic() - began < HANG / 2
    release.set()


@pytest.mark.filterwarnings("ignore:No approval function", "ignore:Using LocalCommandLine")
@on_a_loop
async def test_the_deadline_ends_a_code_executors_process(tmp_path):
    limit = BudgetTermination(Budget(seconds=2))
    coder = CodeExecutorAgent("coder", LocalCommandLineCodeExecutor(work_dir=tmp_path))
    task = f"```sh\necho $$ > pid\nexec sleep {HANG}\n```"
    result = await RoundRobinGroupChat([coder], termination_condition=limit).run(task=task)
    assert result.stop_reason.startswith("incomplete (seconds)")
    assert (limit.outcome.usage.seconds < PROMPT_END, limit.outcome.tools) == (True, {"execute_code": 1})
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize("where", ["agent", "nested agent", "selector"])
@on_a_loop
async def test_the_deadline_ends_the_users_own_hung_code(provider, where):
    async def hang(*_):
        await asyncio.sleep(HANG)

    limit, client = BudgetTermination(Budget(seconds=0.5)), client_of(provider)
    if where == "selector":
        team = SelectorGroupChat(
            agents(client, "a", "b"), client, selector_func=hang, termination_condition=limit
        )
    else:
        member = Custom(hang) if where == "agent" else RoundRobinGroupChat([Custom(hang)])
        team = RoundRobinGroupChat([member], termination_condition=limit)
    for _ in range(2):
        assert (await team.run(task="Go.")).stop_reason.startswith("incomplete (seconds)")
        assert 0.5 <= limit.outcome.usage.seconds < PROMPT_END
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("patched", [False, True], ids=["no adapter was ever built", "one was"])
@pytest.mark.parametrize("what", ["model", "tool", "swallowing tool"])
@on_a_loop
async def test_a_bare_budgets_deadline_ends_a_hung_team(provider, what, patched):
    async def wait(query: str) -> str:
        while what == "swallowing tool":
            with contextlib.suppress(Exception):
                await AssistantAgent("helper", client).run(task=query)
        await asyncio.sleep(HANG)

    BudgetTermination() if patched else unpatch()
    provider.script = hangs() if what == "model" else never_finishes()
    team = solo(client := client_of(provider), None, tools=[wait])
    async with asyncio.timeout(HANG / 2):
        outcome = await Budget(seconds=1, model_calls=3).arun(lambda: team.run(task="Go."))
    assert (outcome.status, outcome.usage.seconds < PROMPT_END) == ("incomplete", True)


@pytest.mark.parametrize("how", ["token", "task"])
@pytest.mark.parametrize("during", ["model", "tool", "team in a tool"])
@on_a_loop
async def test_cancelling_ends_the_run_and_the_team_runs_again(provider, how, during):
    started = []

    async def wait(query: str) -> str:
        started.append(query)
        await asyncio.sleep(HANG)

    def script(request):
        return Reply(delay=HANG) if during == "model" else never_finishes()(request)

    provider.script, client = script, client_of(provider)
    tool = TeamTool(solo(client, None, tools=[wait]), "desk", "Asks.") if "team" in during else wait
    limit, token = BudgetTermination(Budget()), CancellationToken()
    team = solo(client, limit, tools=[tool])
    running = asyncio.create_task(team.run(task="Go.", cancellation_token=token))
    await until(lambda: provider.bill.calls if during == "model" else started)
    calls = provider.bill.calls
    token.cancel() if how == "token" else running.cancel()
    await asyncio.wait([running], timeout=PROMPT_END)
    assert running.cancelled()
    assert (limit.outcome.status, provider.bill.calls) == ("cancelled", calls)
    provider.script = ["DONE"]
    assert (await team.run(task="Again.")).stop_reason == "Text 'DONE' mentioned"


@on_a_loop
async def test_a_token_that_is_already_cancelled_sends_nothing(provider):
    (token := CancellationToken()).cancel()
    with pytest.raises(asyncio.CancelledError):
        await solo(client_of(provider), BudgetTermination(Budget())).run(task="Go.", cancellation_token=token)
    assert provider.bill.calls == 0


@on_a_loop
async def test_the_deadline_tells_tools_through_their_token_and_leaves_the_callers_alone(provider):
    tokens = []

    async def wait(query: str, cancellation_token: CancellationToken) -> str:
        tokens.append(cancellation_token)
        await asyncio.sleep(HANG)

    provider.script, mine = never_finishes(), CancellationToken()
    team = solo(client_of(provider), BudgetTermination(Budget(seconds=1.5)), tools=[wait])
    await team.run(task="Go.", cancellation_token=mine)
    assert (tokens[0].is_cancelled(), mine.is_cancelled()) == (True, False)


@on_a_loop
async def test_a_reader_that_leaves_the_stream_ends_the_run_and_never_sees_it(provider):
    provider.script = never_finishes()
    limit = BudgetTermination(Budget(model_calls=None))
    async with contextlib.aclosing(solo(client_of(provider), limit).run_stream(task="Go.")) as stream:
        async for message in stream:
            assert current_run() is None
            if message.source == "solo":
                break
    assert (limit.outcome.status, limit.outcome.usage.model_calls <= 2) == ("cancelled", True)
    await asyncio.sleep(0.1)
    assert provider.bill.calls <= 2


@pytest.mark.parametrize("script", [hangs, never_finishes])
def test_a_program_that_drops_the_stream_and_exits_does_not_hang(provider, script):
    async def wait(query: str) -> str:
        await asyncio.sleep(HANG)

    @on_a_loop
    async def main():
        streams.append(solo(client_of(provider), limit, tools=[wait]).run_stream(task="Go."))
        await anext(streams[0])
        await until(lambda: provider.bill.calls)
        await asyncio.sleep(0.1)

    provider.script, limit, streams = script(), BudgetTermination(Budget()), []
    main()
    assert (limit.outcome.status, limit.outcome.usage.seconds < PROMPT_END) == ("cancelled", True)


@on_a_loop
async def test_a_server_loop_that_restarts_a_stopped_team_ends(provider):
    provider.script = never_finishes()
    team = solo(client_of(provider), BudgetTermination())

    async def again_and_again():
        while True:
            with contextlib.suppress(Exception):
                await team.run(task="Go.")

    outcome = await Budget(model_calls=3).arun(again_and_again)
    assert (provider.bill.calls, outcome.stop.bound, outcome.usage.seconds < HANG) == (3, "model_calls", True)


@on_a_loop
async def test_teams_on_a_runtime_that_was_started_beforehand_keep_their_own_budgets(provider):
    def ask(query: str) -> str:
        return current_run().tenant

    provider.script, client = never_finishes(), client_of(provider)
    (runtime := SingleThreadedAgentRuntime()).start()
    limit = BudgetTermination(Budget(model_calls=3), tenant=lambda call: call.task)
    teams = {name: solo(client, limit, runtime=runtime, tools=[ask], max_tool_iterations=9) for name in "ab"}
    for round_ in (1, 2):
        results = await asyncio.gather(*(team.run(task=name) for name, team in teams.items()))
        assert provider.bill.calls == 6 * round_
        assert [result.messages[-1].content[0].content for result in results] == ["a", "b"]
        assert all(result.stop_reason.startswith("incomplete (model_calls)") for result in results)
    await runtime.stop_when_idle()


@on_a_loop
async def test_starting_a_running_team_is_refused_and_does_not_disturb_it(provider):
    provider.script = lambda request: Reply(f"Step {request.number}", delay=0.05)
    team = solo(client_of(provider), BudgetTermination(Budget(model_calls=4)))
    first, second = await asyncio.gather(team.run(task="Go."), team.run(task="Go."), return_exceptions=True)
    assert "already running" in str(second)
    assert (provider.bill.calls, first.stop_reason[:10]) == (4, "incomplete")


@on_a_loop
async def test_a_paused_team_goes_on_as_the_same_run_with_the_same_speaker(provider):
    provider.script, answers = never_finishes(), [None, None, Decision.grant(model_calls=2), None]
    limit = BudgetTermination(
        Budget(model_calls=3, on_limit="escalate"), decision=lambda call: answers.pop(0)
    )
    team = RoundRobinGroupChat(agents(client_of(provider), "a", "b"), termination_condition=limit)
    assert (await team.run(task="Go.")).stop_reason.startswith("paused (model_calls)")
    run_id = limit.outcome.run_id
    assert ((await team.run()).messages, provider.bill.calls, limit.outcome.status) == ([], 3, "paused")
    assert [each.source for each in (await team.run()).messages] == ["b", "a"]
    assert (limit.outcome.run_id, limit.outcome.usage.model_calls, provider.bill.calls) == (run_id, 5, 5)
    assert provider.requests[3].text.count("step 3") == 1
    await team.run(task="Something else.")
    assert (limit.outcome.run_id != run_id, provider.bill.calls) == (True, 8)


@on_a_loop
async def test_an_approved_tool_runs_once_in_a_team_loaded_from_saved_state(provider, tmp_path):
    ran = []

    async def pay(query: str) -> str:
        ran.append(query)
        return "paid"

    provider.script = lambda request: "DONE" if "paid" in request.tool_results else repeats()(request)
    budget = Budget(tools={"pay": ToolRule(approve=True)}, store=f"sqlite:///{tmp_path}/ledger.db")
    team = solo(client_of(provider), first := BudgetTermination(budget), tools=[pay])
    assert ((await team.run(task="Go.")).stop_reason[:17], ran) == ("paused (approval)", [])
    second = BudgetTermination(budget, run_id=first.outcome.run_id, decision=True)
    loaded = solo(client_of(provider), second, tools=[pay])
    await loaded.load_state(await team.save_state())
    await loaded.run()
    assert (len(ran), second.outcome.status, second.outcome.usage.model_calls) == (1, "complete", 3)


@on_a_loop
async def test_a_graph_goes_on_from_the_nodes_that_were_cut(provider):
    provider.script = never_finishes()
    start, *middle, end = nodes = agents(client_of(provider), "start", "a", "b", "c", "end")
    graph = DiGraphBuilder().add_node(start).add_node(end)
    for node in middle:
        graph.add_node(node).add_edge(start, node).add_edge(node, end)
    limit = BudgetTermination(Budget(model_calls=3))
    flow = GraphFlow(nodes, graph.build(), termination_condition=limit)
    messages = (await flow.run(task="Go.")).messages + (await flow.run()).messages
    assert sorted(each.source for each in messages) == ["a", "b", "c", "end", "start", "user"]
    assert (provider.bill.calls, limit.outcome.status) == (5, "complete")


@on_a_loop
async def test_a_selector_may_pick_the_speaker_that_was_cut(provider):
    provider.script = lambda request: "a" if "next role" in request.text else "Hello."
    client = client_of(provider)
    limit = BudgetTermination() | TextMentionTermination("Hello")
    team = SelectorGroupChat(agents(client, "a", "b"), client, termination_condition=limit)
    await Budget(model_calls=1).arun(lambda: team.run(task="Go."))
    assert [each.source for each in (await team.run()).messages] == ["a"]


@on_a_loop
async def test_a_custom_agent_that_was_cut_gets_its_messages_again(provider):
    async def think(messages, token):
        return (await AssistantAgent("helper", client_of(provider)).run(task=messages)).messages[-1].content

    provider.script = ["DONE"]
    limit = BudgetTermination() | TextMentionTermination("DONE")
    team = RoundRobinGroupChat([Custom(think)], termination_condition=limit)
    await Budget(model_calls=0).arun(lambda: team.run(task="The task."))
    await team.run()
    assert [request.messages[-1].text for request in provider.requests] == ["The task."]


@on_a_loop
async def test_waiting_for_a_user_proxy_is_left_out_of_the_time(provider):
    async def slow_person(prompt, token):
        await asyncio.sleep(2)
        return "DONE"

    limit = BudgetTermination(Budget(seconds=1))
    person = UserProxyAgent("person", input_func=slow_person)
    await RoundRobinGroupChat([person], termination_condition=limit | TextMentionTermination("DONE")).run(
        task="Go."
    )
    assert (limit.outcome.status, limit.outcome.usage.seconds < 1) == ("complete", True)


@on_a_loop
async def test_failing_raises_and_the_team_runs_again(provider):
    provider.script = never_finishes()
    team = solo(
        client_of(provider), BudgetTermination(Budget(model_calls=2, on_limit="fail")), tools=[search]
    )
    for round_ in (1, 2):
        with pytest.raises(BudgetExceeded, match="2 of 2"):
            await team.run(task="Go.")
        assert provider.bill.calls == 2 * round_
