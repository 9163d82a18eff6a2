"""The one line works in every way of calling, on any runnable, or says that it cannot."""

import contextlib
import gc
import inspect
import subprocess
import sys
import threading
import weakref
from contextvars import Context
from uuid import uuid4

import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, Runnable, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.func import entrypoint, task
from langgraph.pregel import Pregel

from loopbound import Budget, BudgetExceeded, current_run
from loopbound.testing import Reply, finishes, never_finishes, never_parses
from loopbound_langgraph import BudgetCallback, BudgetMiddleware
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
    wait,
)


def read(chunks):
    async def all_of():
        return [chunk async for chunk in chunks]

    return wait(all_of())


WAYS = {
    "invoke": lambda it, given, config: it.invoke(given, config),
    "keywords": lambda it, given, config: it.invoke(input=given, config=config),
    "ainvoke": lambda it, given, config: wait(it.ainvoke(given, config)),
    "stream": lambda it, given, config: list(it.stream(given, config)),
    "astream": lambda it, given, config: read(it.astream(given, config)),
    "batch": lambda it, given, config: it.batch([given] * 3, config),
    "abatch": lambda it, given, config: wait(it.abatch([given] * 3, config)),
    "batch_as_completed": lambda it, given, config: list(it.batch_as_completed([given] * 3, config)),
    "astream_events": lambda it, given, config: read(it.astream_events(given, config)),
    "with_config": lambda it, given, config: it.with_config(config).invoke(given),
    "with_config, streamed": lambda it, given, config: read(it.with_config(config).astream(given)),
    "with_retry": lambda it, given, config: (
        it.with_retry(wait_exponential_jitter=False).with_config(config).invoke(given)
    ),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))


@every_way
def test_a_graph_is_bounded(provider, way):
    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded) as caught:
        way(agent(), TASK, line(model_calls=4))
    assert (provider.bill.calls, caught.value.outcome.usage.model_calls, current_run()) == (4, 4, None)
    assert caught.value.outcome.partial


@every_way
def test_the_middleware_alone_is_the_one_line(provider, way):
    provider.script = never_finishes()
    with pytest.raises(BudgetExceeded):
        way(agent(middleware=[BudgetMiddleware(Budget(model_calls=4))]), TASK, {})
    assert provider.bill.calls == 4


@every_way
def test_a_chain_is_bounded(provider, way):
    provider.script = never_finishes()
    step = chat() | StrOutputParser()
    with pytest.raises(BudgetExceeded):
        way(ChatPromptTemplate([("user", "{q}")]) | step | step | step, {"q": "Go."}, line(model_calls=2))
    assert provider.bill.calls == 2


@every_way
def test_a_bare_chat_model_is_bounded_and_measured(provider, way):
    with pytest.raises(BudgetExceeded):
        way(chat(), "Go.", line(model_calls=0))
    assert provider.bill.calls == 0
    way(chat(), "Go.", config := line())
    outcome = outcome_of(config)
    assert (outcome.status, outcome.usage.model_calls) == ("complete", provider.bill.calls)
    assert outcome.usage.usd == provider.bill.usd > 0


def test_the_middleware_changes_nothing_in_a_healthy_agent(provider):
    provider.script = finishes(after=1)
    middleware = BudgetMiddleware(Budget())
    plain, bounded = agent(), agent(middleware=[middleware])
    assert [*map(list, bounded.stream(TASK))] == [*map(list, plain.stream(TASK))]
    assert bounded.invoke(TASK).keys() == {"messages"}
    assert bounded.get_input_jsonschema() == plain.get_input_jsonschema()
    assert middleware.outcome.value["messages"][-1].text == "Done."


def test_the_line_works_as_the_first_call_of_a_process(provider):
    code = """
from langchain_openai import ChatOpenAI
from loopbound import Budget
from loopbound_langgraph import BudgetCallback
list(ChatOpenAI(model="gpt-4o").stream("Go.", {"callbacks": [BudgetCallback(Budget(model_calls=0))]}))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ("BudgetExceeded: Stopped" in done.stderr, provider.bill.calls) == (True, 0)


def test_the_wrapped_methods_keep_their_kind_and_keep_no_class_alive():
    class Step(Runnable):
        def invoke(self, input, config=None): ...

        def stream(self, input, config=None):
            yield

    BudgetCallback()
    assert inspect.isgeneratorfunction(Step.stream) and inspect.isgeneratorfunction(Pregel.stream)
    assert inspect.isasyncgenfunction(Pregel.astream) and inspect.iscoroutinefunction(Pregel.ainvoke)
    gone = weakref.ref(Step)
    del Step
    gc.collect()
    assert gone() is None


def test_importing_without_langgraph_names_the_extra():
    code = "import sys; sys.modules['langgraph'] = None; import loopbound_langgraph"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Install loopbound[langgraph]" in done.stderr


def test_a_runnable_class_defined_later_is_bounded_even_if_it_uses_the_bare_sdk(provider):
    class Asker(Runnable):
        def invoke(self, input, config=None):
            while True:
                with contextlib.suppress(Exception):
                    openai.OpenAI().responses.create(model="gpt-4o", input=input)

    provider.script = never_finishes()
    assert stopped(Asker(), "Go.", line(model_calls=3)).stop.bound == "model_calls"
    assert provider.bill.calls == 3


@both_ways
def test_retries_and_fallbacks_around_a_parser_share_the_budget(provider, is_async):
    provider.script = never_parses()
    parse = chat() | StrOutputParser() | RunnableLambda(lambda text: JsonOutputParser().parse("x" + text[1:]))
    chain = parse.with_retry(stop_after_attempt=50, wait_exponential_jitter=False).with_fallbacks([parse])
    stopped(chain, "Go.", line(model_calls=5, repeats=None), is_async)
    assert provider.bill.calls == 5


@both_ways
def test_the_functional_api_is_bounded(provider, is_async):
    @task
    def draft():
        return chat().invoke("Go.").text

    @entrypoint()
    def write(_):
        while True:
            draft().result()

    provider.script = never_finishes()
    assert stopped(write, "Go.", line(model_calls=3), is_async).usage_by.keys() == {"write/draft"}
    assert provider.bill.calls == 3


def test_an_inner_empty_callback_list_does_not_escape(provider):
    def node(state):
        while True:
            chat().invoke("Go.", {"callbacks": []})

    provider.script = never_finishes()
    stopped(in_a_row(node), {"notes": []}, line(model_calls=3))
    assert provider.bill.calls == 3


def test_a_bare_thread_that_is_handed_the_config_stays_in_the_run(provider):
    def node(state, config):
        def work():
            with contextlib.suppress(BudgetExceeded):
                chat().invoke("Go.", config)

        for _ in range(6):
            (thread := threading.Thread(target=work)).start()
            thread.join()

    provider.script = never_finishes()
    stopped(in_a_row(node), {"notes": []}, line(model_calls=3))
    assert provider.bill.calls == 3


def test_a_streams_reader_is_not_in_the_run_and_leaving_early_cancels_it(provider):
    provider.script = never_finishes()
    chunks = agent().stream(TASK, config := line())
    next(chunks)
    assert current_run() is None
    chunks.close()
    assert (provider.bill.calls, outcome_of(config).status) == (1, "cancelled")


def test_a_stopped_stream_shows_only_real_updates(provider):
    provider.script, seen = never_finishes(), []
    with pytest.raises(BudgetExceeded):
        for update in agent().stream(TASK, line(model_calls=2)):
            seen += update
    assert seen == ["model", "tools"] * 2


def test_a_batch_with_a_config_for_each_input_is_a_run_for_each(provider):
    provider.script = never_finishes()
    chain = chat() | StrOutputParser() | chat() | StrOutputParser()
    results = chain.batch(["a", "b"], [line(model_calls=1), line(model_calls=2)], return_exceptions=True)
    assert ([isinstance(each, BudgetExceeded) for each in results], provider.bill.calls) == ([True, False], 3)


def test_a_batch_on_a_configurable_model_is_one_run(provider):
    model = chat().configurable_fields(temperature=ConfigurableField("heat")).with_config(line(model_calls=2))
    with pytest.raises(BudgetExceeded):
        model.batch(list("abcde"))
    assert provider.bill.calls == 2


def test_a_batch_that_returns_exceptions_returns_its_stops(provider):
    results = chat().batch(list("abcde"), config := line(model_calls=2), return_exceptions=True)
    assert sum(isinstance(each, BudgetExceeded) for each in results) == 3
    assert (provider.bill.calls, outcome_of(config).status) == (2, "incomplete")


def test_options_are_functions_of_the_config(provider):
    callback = BudgetCallback(Budget(), run_id=lambda config: config["configurable"]["job"])
    in_a_row(ask).with_config(callbacks=[callback]).invoke({"notes": []}, {"configurable": {"job": "j-1"}})
    assert callback.outcome.run_id == "j-1"


@pytest.mark.parametrize("kind", [FakeListChatModel, FakeListLLM])
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_a_model_that_sends_no_request_is_counted(kind, way):
    model = kind(responses=list("abcdefgh"))
    with pytest.raises(BudgetExceeded) as caught:
        WAYS[way](model | StrOutputParser() | model | StrOutputParser() | model, "Go.", line(model_calls=2))
    assert (model.i, caught.value.outcome.hard) == (2, False)


def test_other_handlers_still_trace_an_async_text_model():
    config, tracer = line(), RunCollectorCallbackHandler()
    config["callbacks"].append(tracer)
    wait(FakeListLLM(responses=["a"]).ainvoke("Go.", config))
    assert [run.name for run in tracer.traced_runs] == ["FakeListLLM"]


def test_a_stream_whose_chunks_do_not_add_up_is_complete():
    class Chunk:
        def __add__(self, other):
            raise ValueError("These do not add up.")

    class Source(Runnable):
        invoke = None

        def stream(self, input, config=None):
            yield from input

    chunks = [Chunk(), Chunk()]
    assert list(Source().stream(chunks, config := line())) == chunks
    assert outcome_of(config).value is chunks[-1]


@both_ways
def test_a_cache_hit_costs_a_call_and_nothing_else(provider, is_async):
    model = chat(cache=InMemoryCache())

    def forever(_):
        while True:
            invoke(model, "Go.", None, is_async)

    usage = stopped(RunnableLambda(forever), "", line(model_calls=5, repeats=None)).usage
    assert (provider.bill.calls, usage.model_calls) == (1, 5)
    assert (usage.tokens, usage.usd) == (provider.bill.tokens, provider.bill.usd)


@both_ways
def test_generate_with_several_prompts_counts_each_once(provider, is_async):
    def several(_):
        prompts = [[HumanMessage(text)] for text in "abc"]
        return wait(chat().agenerate(prompts)) if is_async else chat().generate(prompts)

    result = RunnableLambda(several).invoke("", config := line(model_calls=3))
    assert (len(result.generations), outcome_of(config).usage.model_calls, provider.bill.calls) == (3, 3, 3)
    assert result.llm_output["token_usage"]["total_tokens"] == provider.bill.tokens


def test_agenerate_lets_every_prompt_end_before_it_raises(provider):
    async def several(_):
        prompts = [[HumanMessage(text)] for text in ("bad", "a", "b")]
        await chat().agenerate(prompts, callbacks=[tracer], run_id=first)

    provider.script = lambda request: (
        Reply(status=400) if request.text == "bad" else Reply("Done.", delay=0.3)
    )
    tracer, first = RunCollectorCallbackHandler(), uuid4()
    with pytest.raises(openai.BadRequestError):
        wait(RunnableLambda(several).ainvoke("", config := line()))
    assert [run.id == first for run in tracer.traced_runs] == [True, False, False]
    assert outcome_of(config).usage.usd == provider.bill.usd > 0


def test_a_graphs_own_callbacks_and_those_around_it_still_hear_of_it(provider):
    tracer, bounded = RunCollectorCallbackHandler(), agent(middleware=[BudgetMiddleware(Budget())])
    bounded.with_config(callbacks=[tracer]).invoke(TASK)
    RunnableLambda(lambda _: bounded.invoke(TASK)).invoke("", {"callbacks": [tracer]})
    own, around = tracer.traced_runs
    assert (own.name, [run.name for run in around.child_runs]) == ("LangGraph", ["LangGraph"])


def test_a_models_stream_stays_in_the_run_that_made_it_wherever_it_is_read(provider):
    with pytest.raises(BudgetExceeded), Budget(model_calls=0).start(), contextlib.suppress(BudgetExceeded):
        Context().run(list, chat().stream("Go."))
    assert provider.bill.calls == 0


def test_a_bare_run_governs_a_graphs_tools_too(provider):
    provider.script = never_finishes()
    outcome = Budget(tool_calls=2).run(lambda: agent().invoke(TASK))
    assert (outcome.stop.bound, outcome.tools, len(outcome.partial["messages"])) == (
        "tool_calls",
        {"search": 2},
        7,
    )


def test_a_callback_where_it_could_not_bound_the_work_is_refused(provider):
    with pytest.raises(TypeError, match="each call would get a new budget"):
        chat(callbacks=[BudgetCallback(Budget())]).bind_tools([search]).invoke("Go.")
    with pytest.raises(RuntimeError, match="would have no bounds"):
        chat().generate([[HumanMessage("Go.")]], callbacks=[BudgetCallback(Budget())])
    with pytest.raises(TypeError, match="is ignored"):
        agent().invoke(TASK, callbacks=[BudgetCallback(Budget())])
    with pytest.raises(TypeError, match="not an instance"):
        agent().invoke(TASK, {"callbacks": [BudgetCallback]})
    assert provider.bill.calls == 0


@pytest.mark.parametrize("has_line", [False, True])
@pytest.mark.parametrize("is_graph", [False, True])
def test_a_stream_made_in_one_run_is_bounded_by_the_budget_that_reads_it(provider, is_graph, has_line):
    runnable, given = (agent(), TASK) if is_graph else (chat(), "Hi")
    with Budget(usd=5).start(), pytest.raises(BudgetExceeded):
        list(Budget(model_calls=0).stream(runnable.stream(given, line(model_calls=9) if has_line else None)))
    assert provider.bill.calls == 0
