"""Hosted agent sessions, as OpenAI and Anthropic sell them.

The hosted agent has one tool. Given something to do, it calls the script until that calls no tool, or until
the session's ceiling is reached. The reply says that it is working, and the next read finds it done.
"""

from dataclasses import dataclass
from decimal import Decimal

from ._bill import Usage
from ._framing import NAMED_EVENTS
from ._server import Outgoing
from ._shop import Seller, Till
from ._values import Json

USUAL_MODEL = "claude-sonnet-4-6"
_TOOL = {"type": "function", "function": {"name": "work", "parameters": {"type": "object", "properties": {}}}}


@dataclass
class _Session:
    id: str
    model: str
    at_openai: bool
    ceiling: int | None = None
    usd: Decimal = Decimal(0)
    input_tokens: int = 0
    output_tokens: int = 0

    def set_ceiling(self, body: Json) -> None:
        if "spend_control" in body:
            self.ceiling = (body["spend_control"] or {}).get("limit")
        elif "budget" in body:
            self.ceiling = body["budget"] and int(body["budget"]["max_list_cost"]["amount"])

    def has_room(self) -> bool:
        return self.ceiling is None or self.usd * 100 < self.ceiling

    def shown(self, *, is_working: bool = False) -> Json:
        cents, usage = (
            int(self.usd * 100),
            {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens},
        )
        if self.at_openai:
            status = "in_progress" if is_working else "idle" if self.has_room() else "budget_reached"
            spend = {"limit": self.ceiling, "consumed": cents}
            return {
                "id": self.id,
                "object": "agent.session",
                "status": status,
                "usage": usage,
                "spend_control": spend,
            }
        cost = {"list_cost": {"amount": str(cents), "currency": "USD"}}
        return {
            "id": self.id,
            "type": "session",
            "status": "running" if is_working else "idle",
            "usage": usage | cost,
        }

    def last_events(self) -> list[Json]:
        shown = self.shown()
        if self.at_openai:
            return [{"type": f"agent.session.{shown['status']}", "session": shown}]
        idle = {"type": "session.status_idle", "stop_reason": {"type": "end_turn"}}
        return [{"type": "session.usage", "usage": shown["usage"]}, idle]


class Sessions(Seller):
    def __init__(self, till: Till) -> None:
        super().__init__(till)
        self._sessions: dict[str, _Session] = {}
        self.routes = {
            "POST /v1(/agents)?/sessions": self._create,
            r"POST /sessions/(\w+)": self._update,
            r"POST /sessions/(\w+)/events": self._send,
            r"GET /sessions/(\w+)": lambda body, name: self._sessions[name].shown(),
            r"GET /sessions/(\w+)/events(?:/stream)?": lambda body, name: _stream(
                self._sessions[name].last_events()
            ),
        }

    def _create(self, body: Json, at_openai: str | None) -> Json | Outgoing:
        agent = body["agent"]
        model = agent.get("model", USUAL_MODEL) if isinstance(agent, dict) else USUAL_MODEL
        session = _Session(self.new_id("sesn_"), model, bool(at_openai))
        session.set_ceiling(body)
        self._sessions[session.id] = session
        has_work = bool(body.get("input") or body.get("initial_events"))
        shown = session.shown(is_working=has_work)
        if has_work:
            self._work(session)
        created = {"type": "agent.session.created", "session": shown}
        return _stream([created, *session.last_events()]) if body.get("stream") else shown

    def _update(self, body: Json, name: str) -> Json:
        self._sessions[name].set_ceiling(body)
        return self._sessions[name].shown()

    def _send(self, body: Json, name: str) -> Json:
        if any(not event["type"].endswith(("interrupt", "cancel")) for event in body["events"]):
            self._work(self._sessions[name])
        return {"data": []}

    def _work(self, session: _Session) -> None:
        request = {
            "model": session.model,
            "messages": [{"role": "user", "content": "Go on."}],
            "tools": [_TOOL],
        }
        while session.has_room():
            reply, usage, usd = self.till.work("/v1/chat/completions", request)
            self.till.charge(usd, Usage(usage.input, usage.output))
            session.usd += usd
            session.input_tokens += usage.input
            session.output_tokens += usage.output
            if not reply["choices"][0]["message"].get("tool_calls"):
                return


def _stream(events: list[Json]) -> Outgoing:
    return Outgoing(map(NAMED_EVENTS.frame, events), headers={"content-type": NAMED_EVENTS.content_type})
