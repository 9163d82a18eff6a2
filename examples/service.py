"""A web service whose tenants have caps in a shared store, and whose refunds need a person's approval.

    uv run --with fastapi --with uvicorn --with openai examples/service.py

Then open http://127.0.0.1:8000/docs. POST /tickets with a text that contains "refund" pauses; GET
/approvals lists it, and POST /approvals/{run_id} answers it. The model is scripted, so it needs no key.

The tenant comes from the request and anyone may approve. A real service takes both from its login.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

import openai
import uvicorn
from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel, Field

from loopbound import ApprovalRequest, Budget, Decision, RunFinished, ToolRule, bounded_tool, open_store
from loopbound.testing import Provider, Reply, Request, ToolCall

TOOLS = [{"type": "function", "function": {"name": "refund"}}]
STATUS_CODES = {"complete": 200, "paused": 202}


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
        reply = await client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
        messages.append(reply.choices[0].message.model_dump(exclude_none=True))
        if "tool_calls" not in messages[-1]:
            return messages[-1]["content"]


def create_app(client: openai.AsyncOpenAI, store_url: str) -> FastAPI:
    app, store = FastAPI(title="Support"), open_store(store_url)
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
