"""A web service whose tenants have caps in a shared store, and whose refunds need a person's approval.

    uv run --with fastapi --with uvicorn --with openai examples/service.py

    curl -N localhost:8000/chat/ -H "X-Tenant: acme" --json '{"text": "Hello"}'

That streams a chat, and answers 429 once the tenant has used its day's cap; GET /chat/remaining says
what is left. For the tickets, open http://127.0.0.1:8000/docs. POST /tickets with a text that contains
"refund" pauses; GET /approvals lists it, and POST /approvals/{run_id} answers it. The model is scripted,
so it needs no key.

The tenant comes from the request and anyone may approve. A real service takes both from its login.
"""

import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import openai
import uvicorn
from fastapi import FastAPI, HTTPException, Response
from fastapi.datastructures import Headers
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from loopbound import (
    ApprovalRequest,
    Budget,
    Decision,
    Event,
    RunFinished,
    ToolRule,
    bounded_tool,
    current_run,
    open_store,
)
from loopbound.asgi import BudgetMiddleware
from loopbound.testing import Provider, Reply, Request, ToolCall

TOOLS = [{"type": "function", "function": {"name": "refund"}}]
STATUS_CODES = {"complete": 200, "paused": 202}


class Question(BaseModel):
    text: str = Field(max_length=2000)


class Ticket(BaseModel):
    tenant: str = Field(pattern=r"^[\w.-]{1,64}$")
    text: str = Field(max_length=2000)


@dataclass
class Conversation:
    tenant: str
    messages: list[dict[str, Any]]


@bounded_tool
async def refund(order: int) -> str:
    return f"Order {order} was refunded."


async def agent(client: openai.AsyncOpenAI, messages: list[dict[str, Any]]) -> str:
    """Carries on from `messages`, so that a paused run starts again at the tool that waited."""
    while True:
        for call in messages[-1].get("tool_calls", ()):
            result = await refund(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        reply = await client.chat.completions.create(model="gpt-5.2", messages=messages, tools=TOOLS)
        messages.append(reply.choices[0].message.model_dump(exclude_none=True))
        if "tool_calls" not in messages[-1]:
            return messages[-1]["content"]


def tell_the_account_manager(event: Event) -> None:
    if event.kind == "nearly_used" and event.key:
        print(f"{event.key!r} has used {event.threshold:.0%} of today's cap.")


def create_chat(client: openai.AsyncOpenAI, store_url: str, daily_usd: str) -> FastAPI:
    """The middleware gives each request its run, so the endpoints need no budget code."""
    chat = FastAPI(title="Chat")
    budget = Budget(
        name="chat",
        tenant_usd=daily_usd,
        tenant_period="day",
        alert_at=[0.5, 0.9],
        on_event=tell_the_account_manager,
        store=store_url,
    )
    chat.add_middleware(
        BudgetMiddleware, budget=budget, tenant=lambda scope: Headers(scope=scope).get("x-tenant")
    )

    @chat.post("/")
    async def ask(question: Question) -> StreamingResponse:
        async def words() -> AsyncIterator[str]:
            messages = [{"role": "user", "content": question.text}]
            async with await client.chat.completions.create(
                model="gpt-5", messages=messages, stream=True
            ) as reply:
                async for chunk in reply:
                    yield chunk.choices[0].delta.content or ""

        return StreamingResponse(words(), media_type="text/plain")

    @chat.get("/remaining")
    async def remaining() -> dict[str, str]:
        return {"usd": str((await current_run().aremaining()).usd)}

    return chat


def create_app(client: openai.AsyncOpenAI, store_url: str, daily_chat_usd: str = "0.25") -> FastAPI:
    app, store = FastAPI(title="Support"), open_store(store_url)
    app.mount("/chat", create_chat(client, store_url, daily_chat_usd))
    # A ticket can pause and be resumed by another request, so it opens its own run.
    budget = Budget(
        name="support",
        model_calls=8,
        seconds=30,
        reply_tokens=500,
        tenant_usd="0.05",
        tools={"refund": ToolRule(approve=True)},
        record_arguments=True,
        store=store_url,
    )
    # The store keeps the counts and the question, not the conversation. With several workers, keep
    # this in your own database.
    paused: dict[str, Conversation] = {}

    async def work(conversation: Conversation, response: Response, **options: Any) -> dict[str, str]:
        outcome = await budget.arun(
            lambda: agent(client, conversation.messages), tenant=conversation.tenant, **options
        )
        if outcome.status == "paused":
            paused[outcome.run_id] = conversation
        is_down = outcome.stop and outcome.stop.bound == "store"
        response.status_code = STATUS_CODES.get(outcome.status, 503 if is_down else 429)
        reply = outcome.value or outcome.user_message(contact="support")
        return {"run_id": outcome.run_id, "status": outcome.status, "reply": reply}

    @app.post("/tickets")
    async def open_ticket(ticket: Ticket, response: Response) -> dict[str, str]:
        conversation = Conversation(ticket.tenant, [{"role": "user", "content": ticket.text}])
        return await work(conversation, response, task=ticket.text)

    @app.get("/approvals")
    def list_approvals() -> list[ApprovalRequest]:
        return store.approvals() if paused else []

    @app.post("/approvals/{run_id}")
    async def answer(run_id: str, approve: bool, response: Response) -> dict[str, str]:
        if run_id not in paused:
            raise HTTPException(404, "That run is not waiting for an answer.")
        decision = approve or Decision.redirect("The refund was declined.")
        try:
            return await work(paused.pop(run_id), response, run_id=run_id, decision=decision)
        except RunFinished:
            raise HTTPException(409, "An operator has stopped that run.") from None

    return app


def support_model(request: Request) -> Reply:
    if request.tool_results:
        return Reply(request.tool_results[-1])
    if "refund" in request.text:
        return Reply(calls=[ToolCall("refund", {"order": 42})])
    return Reply("Have you tried switching it off and on again?", output_tokens=400)


if __name__ == "__main__":
    with Provider(support_model, cutoff=100_000) as provider:
        scripted = openai.AsyncOpenAI(base_url=provider.base_url, api_key="unused")
        uvicorn.run(create_app(scripted, os.environ.get("LOOPBOUND_STORE", "sqlite:///service.db")))
