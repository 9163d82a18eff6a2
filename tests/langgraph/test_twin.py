import functools

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from loopbound_langgraph import BudgetCallback
from tests.twin.program import Driver
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401
from tests.twin.world import in_base64


def with_pictures(text, pictures):
    parts = [{"type": "image", "base64": in_base64(each), "mime_type": "image/png"} for each in pictures]
    return [{"type": "text", "text": text}, *parts] if parts else text


def model_of(job):
    """LangChain's shared async clients keep connections of closed event loops, so each model has its own."""
    if job.api == "anthropic":
        model = ChatAnthropic(model=job.model, max_tokens=job.cap or 64_000, timeout=60)
        vars(model)["_async_client"] = anthropic.AsyncAnthropic(timeout=60)
        return model
    options = {"use_responses_api": job.api == "responses", "max_tokens": job.cap}
    return ChatOpenAI(model=job.model, http_async_client=openai.DefaultAsyncHttpxClient(), **options)


def shown(message):
    return message.type, message.content, getattr(message, "usage_metadata", None)


class Conversation:
    def __init__(self, desk, adapter):
        job, self.seen = desk.job, []
        self.config = {"callbacks": [adapter] if adapter else [], "configurable": {"thread_id": "1"}}
        self.inputs = [with_pictures(job.prompt, desk.pictures), *job.follow_ups]
        self.job, self.middleware, ending = job, [], job.pick("end", "error", "recursion")
        if job.limit and ending == "recursion":
            self.config["recursion_limit"] = 2 * job.limit
        elif not job.limit and len(job.steps) > 8:  # or the default ends it, alone but not under a budget
            self.config["recursion_limit"] = 100
        elif job.limit:
            self.middleware = [ModelCallLimitMiddleware(run_limit=job.limit, exit_behavior=ending)]

    def start(self, tools):
        """Yields the arguments of each invocation."""
        job = self.job
        if tools and job.approves:
            self.middleware.append(HumanInTheLoopMiddleware({job.tool_names[0]: True}))
        agent = functools.partial(
            create_agent, model_of(job), [*map(tool, tools)], middleware=self.middleware
        )
        if job.pick(True, False):
            self.graph = agent(checkpointer=InMemorySaver())
        else:
            outer = StateGraph(MessagesState).add_node("agent", agent()).add_edge(START, "agent")
            self.graph = outer.compile(InMemorySaver())
        for content in self.inputs:
            yield {"messages": [{"role": "user", "content": content}]}, self.config
            while asked := self.graph.get_state(self.config).interrupts:
                decisions = [{"type": "approve"} for _ in asked[0].value["action_requests"]]
                yield Command(resume={"decisions": decisions}), self.config

    def result(self):
        messages = self.graph.get_state(self.config).values["messages"]
        return messages[-1].text, [*map(shown, messages)], self.seen


class LangGraph(Driver):
    apis = ("chat", "responses", "anthropic")
    adapter = BudgetCallback

    def with_picture(self, text, picture, api):
        return with_pictures(text, [picture])

    def run(self, desk, adapter):
        talk = Conversation(desk, adapter)
        for given in talk.start(desk.tools(may_be_async=False)):
            if desk.job.stream:
                chunks = talk.graph.stream(*given, stream_mode="messages", subgraphs=True)
                talk.seen += sorted(chunk.text for _, (chunk, _) in chunks)
            else:
                talk.graph.invoke(*given)
        return talk.result()

    async def arun(self, desk, adapter):
        talk = Conversation(desk, adapter)
        for given in talk.start(desk.tools()):
            if desk.job.stream and desk.job.pick(True, False, False, False):
                events = talk.graph.astream_events(*given)
                talk.seen += sorted([(each["event"], each["name"]) async for each in events])
            elif desk.job.stream:
                chunks = talk.graph.astream(*given, stream_mode="messages", subgraphs=True)
                talk.seen += sorted([chunk.text async for _, (chunk, _) in chunks])
            else:
                await talk.graph.ainvoke(*given)
        return talk.result()


@pytest.fixture
def driver():
    return LangGraph()
