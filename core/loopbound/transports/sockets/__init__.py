"""Model calls over a WebSocket. A `Session` follows one connection, whichever client carries it."""

import re
from collections.abc import Callable
from urllib.parse import parse_qs, urlsplit

from loopbound.dialects.hosts import sells_all_at
from loopbound.transports.sockets.live import LiveSession, UnlistedSession
from loopbound.transports.sockets.responses import ResponsesSession
from loopbound.transports.sockets.session import Session, Where

__all__ = ["Session", "session_for"]

_LIVE = re.compile(r"(/realtime|/live/sessions(/[^/]+/\w+)?|[./]BidiGenerateContent\w*)$")


def session_for(host: str, port: int | None, target: str, hang_up: Callable[[], object]) -> Session | None:
    """None if this is no model's socket. `hang_up` drops the connection, and is called on any thread."""
    url = urlsplit("/" + target.lstrip("/"))
    where = Where(host, port, url.path.rstrip("/"))
    if where.path.endswith("/responses"):
        return ResponsesSession(where, hang_up)
    if _LIVE.search(where.path):
        query = parse_qs(url.query)
        return LiveSession(where, hang_up, (query.get("model") or query.get("deployment") or [""])[0])
    return UnlistedSession(where, hang_up) if sells_all_at(host, where.path) else None
