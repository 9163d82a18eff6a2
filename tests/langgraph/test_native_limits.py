"""The framework's own limits: kept in force, ending as they do alone, and never taken for a success."""

from unittest.mock import Mock

import pytest
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ToolCallLimitMiddleware,
    model_call_limit,
    tool_call_limit,
)
from langchain_classic.agents import AgentExecutor, ZeroShotAgent, create_tool_calling_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.pregel.remote import RemoteGraph

from loopbound import Budget, BudgetExceeded
from loopbound.testing import finishes, never_finishes
from loopbound_langgraph import BudgetCallback, bounded_node, budget_from, stop_message
from tests.langgraph.kit import (
    TASK,
    agent,
    ask,
    both_ways,
    chat,
    in_a_row,
    invoke,
    line,
    outcome_of,
    search,
    stopped,
)

STOP = {"framework_limit": "stop"}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def executor(**options):
    prompt = ChatPromptTemplate([("placeholder", "{messages}"), ("placeholder", "{agent_scratchpad}")])
    return AgentExecutor(agent=create_tool_calling_agent(chat(), [search], prompt), tools=[search], **options)


LIMITED = {
    "recursion_limit": lambda: agent().with_config(recursion_limit=6),
    "create_react_agent": lambda: create_react_agent(chat(), [search]).with_config(recursion_limit=6),
    "AgentExecutor": lambda: executor(max_iterations=3),
    "model calls, end": lambda: agent(middleware=[ModelCallLimitMiddleware(run_limit=3)]),
    "model calls, error": lambda: agent(
        middleware=[ModelCallLimitMiddleware(run_limit=3, exit_behavior="error")]
    ),
    "tool calls, end": lambda: agent(middleware=[ToolCallLimitMiddleware(run_limit=2, exit_behavior="end")]),
}


each_limit = pytest.mark.parametrize("build", LIMITED.values(), ids=list(LIMITED))


def ending(work):
    try:
        result = work()
    except Exception as error:
        return type(error).__name__, str(error)
    return result.get("output") or [each.text for each in result["messages"]]


def assert_cut_short(config):
    assert (outcome_of(config).status, outcome_of(config).stop.bound) == ("incomplete", "framework_limit")


@both_ways
@each_limit
def test_a_native_limit_ends_as_it_does_alone_and_is_not_a_success(provider, build, is_async):
    provider.script = never_finishes()
    alone, config = ending(lambda: invoke(build(), TASK, None, is_async)), line(model_calls=10)
    provider.reset()
    assert (ending(lambda: invoke(build(), TASK, config, is_async)), provider.bill.calls) == (alone, 3)
    assert_cut_short(config)
    assert outcome_of(config).partial


@each_limit
def test_on_limit_makes_it_a_stop_also_at_the_end_of_a_stream(provider, build):
    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded):
        list(build().stream(TASK, config := line(on_limit=STOP)))
    assert_cut_short(config)


def test_a_thread_goes_on_from_the_recursion_limit_with_the_tool_that_was_due(provider):
    provider.script = finishes(after=1)
    graph, config = agent(checkpointer=InMemorySaver()), line()
    with pytest.raises(GraphRecursionError):
        graph.invoke(TASK, config | {"recursion_limit": 1})
    assert [each.text for each in graph.invoke(None, config)["messages"][-2:]] == ["found item 1", "Done."]


def test_on_stop_at_the_recursion_limit_leaves_no_tool_call_open(provider):
    provider.script = never_finishes()
    config = line() | {"callbacks": [BudgetCallback(Budget(), on_stop=stop_message)], "recursion_limit": 3}
    messages = agent(checkpointer=InMemorySaver()).invoke(TASK, config)["messages"]
    assert [each.type for each in messages[-3:]] == ["ai", "tool", "ai"]


def test_an_error_handler_still_gets_a_bounded_subgraphs_recursion_error(provider):
    provider.script = never_finishes()
    graph = StateGraph(MessagesState).add_edge(START, "inner")
    inner = bounded_node(LIMITED["recursion_limit"](), Budget())
    graph.add_node("inner", inner, error_handler=lambda state: {"messages": [("ai", "Handled.")]})
    assert graph.compile().invoke(TASK, line())["messages"][-1].text == "Handled."


@pytest.mark.parametrize(
    "way",
    [
        lambda it, config: it.invoke(TASK, config, version="v2"),
        lambda it, config: it.invoke(TASK, config, stream_mode="updates"),
        lambda it, config: (it | RunnableLambda(lambda state: state["messages"][-1].text)).invoke(
            TASK, config
        ),
    ],
    ids=["v2", "updates", "chained"],
)
def test_it_is_no_success_in_another_shape_of_result(provider, way):
    provider.script = never_finishes()
    way(LIMITED["model calls, end"](), config := line())
    assert_cut_short(config)


def test_nor_is_it_in_a_batch_that_returns_exceptions(provider):
    provider.script = never_finishes()
    (result,) = LIMITED["recursion_limit"]().batch([TASK], config := line(), return_exceptions=True)
    assert (type(result), outcome_of(config).stop.bound) == (GraphRecursionError, "framework_limit")


def test_nor_is_it_in_other_words(provider, monkeypatch):
    provider.script = never_finishes()
    monkeypatch.setattr(model_call_limit, "_build_limit_exceeded_message", lambda *_, **__: "Genug.")
    monkeypatch.setattr(tool_call_limit, "_build_final_ai_message_content", lambda *_, **__: "Assez.")
    for kind, notice in (("Model", "Genug."), ("Tool", "Assez.")):
        graph, config = LIMITED[f"{kind.lower()} calls, end"](), line()
        assert graph.invoke(TASK, config)["messages"][-1].text == notice
        assert f"{kind}CallLimitMiddleware" in outcome_of(config).stop.detail


def test_nor_is_the_answer_that_an_executor_forces_from_the_model(provider):
    provider.script = ["Action: search\nAction Input: tides", "Final Answer: A guess."]
    zero_shot = ZeroShotAgent.from_llm_and_tools(chat(), [search])
    forced = AgentExecutor(
        agent=zero_shot, tools=[search], max_iterations=1, early_stopping_method="generate"
    )
    config = line()
    assert forced.invoke({"input": "Go."}, config)["output"] == "A guess."
    assert_cut_short(config)
    assert "guess" not in outcome_of(config).stop.detail


@pytest.mark.parametrize("steps", [2, 25], ids=["on the last step", "with steps left"])
def test_an_answer_that_only_reads_like_a_notice_is_a_success(steps):
    model = FakeListChatModel(responses=["Sorry, need more steps to process this request."])
    create_react_agent(model, []).invoke(TASK, config := line() | {"recursion_limit": steps})
    assert outcome_of(config).status == "complete"


def test_a_subgraphs_own_limit_stays_in_force(provider):
    provider.script = never_finishes()
    graph = StateGraph(MessagesState).add_node("inner", LIMITED["recursion_limit"]()).add_edge(START, "inner")
    assert (stopped(graph.compile(), TASK, line()).stop.bound, provider.bill.calls) == ("framework_limit", 3)


def test_a_remote_graph_keeps_its_servers_limit():
    client = Mock()
    client.runs.stream.return_value = []
    list(RemoteGraph("agent", sync_client=client).stream(TASK, line(seconds=60)))
    assert "recursion_limit" not in client.runs.stream.call_args.kwargs["config"]


@pytest.mark.parametrize(
    "build",
    [
        executor,
        lambda: RunnableLambda(dict) | executor(),
        lambda: RunnableLambda(dict) | create_react_agent(chat(), [search]),
    ],
    ids=["15", "15 in a chain", "25"],
)
def test_a_default_limit_does_not_cut_a_larger_budget_short(provider, build):
    provider.script = finishes(after=16)
    invoke(build(), TASK, line(model_calls=20))
    assert provider.bill.calls == 17


def test_shadow_mode_leaves_the_native_limits_and_their_endings_alone(provider):
    provider.script = never_finishes()
    assert "Agent stopped" in executor().invoke(TASK, line(model_calls=2, on_limit="warn"))["output"]
    assert provider.bill.calls == 15
    graph, config = agent(checkpointer=InMemorySaver()), line(on_limit="warn")
    with pytest.raises(GraphRecursionError) as caught:
        graph.invoke(TASK, config | {"recursion_limit": 1})
    assert (type(caught.value), graph.get_state(config).next) == (GraphRecursionError, ("tools",))


def test_with_no_budget_the_recursion_limit_counts_model_calls(provider):
    def ask_forever(state):
        while True:
            ask(state)

    provider.script = never_finishes()
    config = {"recursion_limit": 10, "callbacks": [BudgetCallback()]}
    assert stopped(in_a_row(ask_forever), {"notes": []}, config).stop.bound == "model_calls"
    assert provider.bill.calls == 10


def test_an_executor_takes_the_callback_in_its_constructor(provider):
    provider.script = never_finishes()
    assert stopped(executor(callbacks=[BudgetCallback(Budget(tool_calls=2))]), TASK).tools == {"search": 2}
    assert provider.bill.calls == 3


def test_budget_from_reads_only_the_limits_that_were_set(provider):
    assert budget_from({"recursion_limit": 25}, usd=1) == Budget(model_calls=25, usd=1)
    assert budget_from(executor(max_iterations=7, max_execution_time=9)) == Budget(model_calls=7, seconds=9)
    limited = agent(middleware=[ModelCallLimitMiddleware(run_limit=4)])
    assert budget_from(limited, {"recursion_limit": 50}) == Budget(model_calls=4)
    assert not budget_from(agent(), executor(), {}).model_fields_set
    with pytest.raises(TypeError, match="not int"):
        budget_from(10)
