"""The same program with no guard and under each library, which is set up as its documentation advises.

`ask` gets one answer, through any tool calls. `run` awaits a function as one run, and gives None if the
library refuses it. `charged` is what the library has counted against a daily cap.
"""

import json
import tempfile
from contextlib import suppress
from decimal import Decimal

import anthropic
import openai
import runbound
from pydantic_ai import Agent, FunctionToolset, UsageLimits
from pydantic_ai_harness import spend_limits

import loopbound
from benchmarks.healthy.models import read_file
from benchmarks.healthy.works import CLAUDE_CAP, LONG_PROMPT
from benchmarks.peers.guards import RUNBOUND_SETUP

TENANT = "ann"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}]
DATA_SOURCES = {"data_sources": [{"type": "azure_search", "parameters": {"index_name": "manuals"}}]}


async def joined(pieces, stop_after):
    seen = []
    async for piece in pieces:
        seen += [piece] * bool(piece)
        if len(seen) == stop_after:
            break
    return "".join(seen)


class NoGuard:
    """The vendors' SDKs alone."""

    stream_options = openai.omit

    def __init__(self, work):
        self.work, self.is_claude = work, work.model.startswith("claude")
        self.client = anthropic.AsyncAnthropic() if self.is_claude else openai.AsyncOpenAI()

    async def run(self, function):
        return await function()

    async def charged(self):
        return None

    async def ask(self, prompt, *, stream=False, tools=False, stop_after=None, cap=None):
        messages = [{"role": "user", "content": prompt}]
        if self.is_claude:
            system = [{"type": "text", "text": LONG_PROMPT, "cache_control": {"type": "ephemeral"}}]
            reply = await self.client.messages.create(
                model=self.work.model, max_tokens=CLAUDE_CAP, system=system, messages=messages
            )
            return "".join(block.text for block in reply.content)
        request = {"model": self.work.model, "messages": messages, "tools": TOOLS if tools else openai.omit}
        request["extra_body"] = DATA_SOURCES if self.work.data_sources else None
        request["max_completion_tokens"] = cap or openai.omit
        while True:
            text, call = await (self._streamed(request, stop_after) if stream else self._plain(request))
            if not call:
                return text
            result = read_file(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def _plain(self, request):
        message = (await self.client.chat.completions.create(**request)).choices[0].message
        return message.content, message.tool_calls and message.tool_calls[0].to_dict()

    async def _streamed(self, request, stop_after):
        parts = []

        async def pieces(stream):
            async for chunk in stream:
                for choice in chunk.choices:
                    parts.extend(choice.delta.tool_calls or [])
                    yield choice.delta.content

        create = self.client.chat.completions.create
        async with await create(**request, stream=True, stream_options=self.stream_options) as stream:
            text = await joined(pieces(stream), stop_after)
        function = {"name": "read_file", "arguments": "".join(p.function.arguments or "" for p in parts)}
        return text, parts and {"id": parts[0].id, "type": "function", "function": function}


class Loopbound(NoGuard):
    def __init__(self, work):
        super().__init__(work)
        self.url = f"sqlite:///{tempfile.mkdtemp(dir='.')}/runs.db"
        daily = {"tenant_usd": work.usd, "tenant_period": "day", "store": self.url}
        self.budget = loopbound.Budget(**daily if work.daily else {"usd": work.usd})

    async def run(self, function):
        with suppress(loopbound.ReplyCut):
            outcome = await self.budget.arun(function, tenant=TENANT if self.work.daily else None)
            return outcome.value if outcome.status == "complete" else None

    async def charged(self):
        return loopbound.open_store(self.url).tenants(TENANT)[0].spent.usd


class Runbound(NoGuard):
    def __init__(self, work):
        runbound.init(
            **RUNBOUND_SETUP,
            budget_usd=float(work.usd),
            budget_window="day" if work.daily else None,
            estimate_tokens=True,  # for a stream with no usage
        )
        super().__init__(work)
        if not work.data_sources:
            self.stream_options = {"include_usage": True}

    async def run(self, function):
        with suppress(runbound.GuardrailTripped, runbound.ExecutionRefused), runbound.session(TENANT):
            return await function()

    async def charged(self):
        return runbound.budget(TENANT).spent


class SpendLimits:
    """It guards only Pydantic AI's agents, so the same requests are made by one."""

    def __init__(self, work):
        budget = spend_limits.Budget(usd=Decimal(work.usd), window="day" if work.daily else "total")
        self.work, self.limits = work, spend_limits.SpendLimits(budgets=[budget])
        if work.model.startswith("claude"):
            settings = {"max_tokens": CLAUDE_CAP, "anthropic_cache_instructions": True}
            model, options = f"anthropic:{work.model}", {"instructions": LONG_PROMPT}
        else:
            # Pydantic AI adds `stream_options` too, so the program has to take it out for Azure.
            azure = {"extra_body": DATA_SOURCES | {"stream_options": openai.omit}}
            model, options, settings = f"openai-chat:{work.model}", {}, azure if work.data_sources else None
        self.agent = Agent(model, model_settings=settings, capabilities=[self.limits], **options)

    async def run(self, function):
        with suppress(spend_limits.SpendLimitExceeded):
            return await function()

    async def charged(self):
        return (await self.limits.status())[0].spent.usd

    async def ask(self, prompt, *, stream=False, tools=False, stop_after=None, cap=None):
        toolsets = [FunctionToolset([read_file])] if tools else []
        options = {"toolsets": toolsets, "usage_limits": UsageLimits(request_limit=None)}
        options["model_settings"] = {"max_tokens": cap} if cap else None
        if not stream:
            return (await self.agent.run(prompt, **options)).output
        async with self.agent.run_stream(prompt, **options) as reply:
            return await joined(reply.stream_text(delta=True, debounce_by=None), stop_after)


GUARDS = {"no guard": NoGuard, "loopbound": Loopbound, "runbound": Runbound, "`SpendLimits`": SpendLimits}
