"""What the gateway does with one request."""

import asyncio

from aiohttp import ClientSession, web
from yarl import URL

from loopbound.features import gateway_caps
from loopbound.gateway.replies import problem, write
from loopbound.gateway.routes import Routes
from loopbound.gateway.upstream import GatewayCaught, Outgoing, Relayed, passed_on
from loopbound.state.effects import adrive
from loopbound.state.scope import Scope
from loopbound.transports.intercept import intercept
from loopbound.transports.messages import is_redirect
from loopbound.values.text import in_full
from loopbound.values.urls import without_keys

MAX_BODY = 100_000_000
_TOO_LARGE = f"a request's body can have up to {MAX_BODY:,} bytes."
_DECODED = ("identity", "gzip", "deflate", "br", "zstd")


class Relay:
    session: ClientSession
    port: int

    def __init__(self, scope: Scope, routes: Routes) -> None:
        self._scope, self._routes = scope, routes
        self.busy: set[asyncio.Task[object]] = set()
        self.model_requests = self.other_requests = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self.busy.add(task)
        try:
            return await write(request, await self._reply_to(request))
        finally:
            self.busy.discard(task)

    async def _reply_to(self, request: web.BaseRequest) -> Relayed:
        if not (found := self._routes.find(request.raw_path)):
            return problem(404, "there is nothing at this path. Use the whole of the base URL.")
        if (request.content_length or 0) > MAX_BODY:
            return problem(413, _TOO_LARGE)
        if request.headers.get("upgrade", "").lower() == "websocket":
            return problem(426, "calls over a WebSocket cannot be bounded. Use HTTP.")
        if request.headers.get("content-encoding", "identity").lower() not in _DECODED:
            return problem(415, f"a request's encoding must be one of {', '.join(_DECODED)}.")
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return problem(413, _TOO_LARGE)
        except web.RequestPayloadError:
            return problem(400, "the request's body could not be decoded.")
        upstream, url = found
        headers = passed_on(request.headers)
        if upstream.authorization:
            headers["authorization"] = upstream.authorization
        outgoing = Outgoing(self.session, upstream, request.method, url, headers, body)
        caught = GatewayCaught(outgoing, request.headers.get(gateway_caps.HEADER))
        try:
            reply = await adrive(intercept(caught, self._scope)) or (await caught.send()).response
            return self._redirected(outgoing, reply, may_leave=not caught.is_paid)
        except Exception as error:
            return problem(502, f"the request to {upstream.origin} failed. {without_keys(in_full(error))}")
        finally:
            self.model_requests += caught.is_paid
            self.other_requests += not caught.is_paid

    def _redirected(self, outgoing: Outgoing, reply: Relayed, *, may_leave: bool) -> Relayed:
        """A program that followed a model call's redirect by itself would spend outside the run."""
        if not (is_redirect(reply.status) and "location" in reply.headers):
            return reply
        target = outgoing.url.join(URL(reply.headers["location"], encoded=True))
        if inside := self._routes.through_gateway(self.port, target, outgoing.upstream):
            reply.headers["location"] = inside
        elif not may_leave:
            return problem(502, f"the call was redirected to {target.origin()}. Point the base URL there.")
        return reply
