"""Hosted agent sessions at OpenAI and Anthropic. Each takes a ceiling in cents, and reports what it spent."""

from loopbound.dialects.orders.reading import Asked, Hear, number
from loopbound.dialects.shapes import Json, count, dump, obj, objects, string, total
from loopbound.values.orders import Ceiling, Item, News, Order, Spent

_PASSES_ITS_CEILING = "a hosted session stops only after the model call that reaches its ceiling"
_STOPS_IT = ("user.interrupt", "agent.session.input.cancel", "agent.session.input.clear_outcome")
_RESTING, _ENDED = ("idle", "budget_reached"), ("terminated", "expired")


def _order(asked: Asked, ceiling: Ceiling) -> tuple[Order, Hear]:
    return Order([Item(asked.name)], _PASSES_ITS_CEILING, is_job=True, ceiling=ceiling), hear_session


def set_up(asked: Asked) -> tuple[Order, Hear] | None:
    """A request that creates a session, or changes one."""
    data, session = asked.data, asked.path.rpartition("/sessions")[2].strip("/")
    at_openai = "/agents/sessions" in asked.path
    field = "spend_control" if at_openai else "budget"
    if session and field not in data:
        return None
    given = obj(data.get(field))
    cents = int(number(given.get("limit") or obj(given.get("max_list_cost")).get("amount"), 0))

    def write(cents: int) -> bytes:
        cost = {"type": "limit", "max_list_cost": {"amount": str(cents), "currency": "USD"}}
        return dump(data | {field: given | ({"limit": cents} if at_openai else cost)})

    return _order(asked, Ceiling(session, cents or None, write))


def sent_more(asked: Asked) -> tuple[Order, Hear] | None:
    """Events that wake a session. One that only stops it is never refused."""
    if all(event.get("type") in _STOPS_IT for event in objects(asked.data.get("events"))):
        return None
    return _order(asked, Ceiling(asked.path.split("/")[-2]))


def hear_session(record: Json, news: News) -> None:
    """A session, or an event of its stream."""
    kind, session = string(record.get("type")), obj(record.get("session")) or record
    if kind.startswith("session.status_"):
        _hear_status(kind.removeprefix("session.status_"), news)
    elif kind != "session.usage":
        if "status" not in session or (session is record and kind not in ("", "session")):
            return
        news.job = string(session.get("id"))
        _hear_status("expired" if kind.endswith(".expired") else session["status"], news)
    usage = obj(session.get("usage"))
    cost = obj(usage.get("list_cost")).get("amount", obj(session.get("spend_control")).get("consumed"))
    if (cents := number(cost, -1)) >= 0:
        cached = usage.get("cache_read_input_tokens"), *obj(usage.get("cache_creation")).values()
        taken = total(usage.get("input_tokens"), *cached) or 0
        news.spent = Spent(int(cents), taken, count(usage.get("output_tokens")) or 0)


def _hear_status(status: object, news: News) -> None:
    news.state = "ended" if status in _ENDED else "resting" if status in (*_RESTING, "failed") else "working"
