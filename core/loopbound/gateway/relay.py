"""What the gateway does with one request."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from secrets import compare_digest

from yarl import URL

from loopbound.features import gateway_caps
from loopbound.gateway.caught import GatewayCaught
from loopbound.gateway.hosts import Hosts
from loopbound.gateway.messages import (
    MAX_BODY,
    Incoming,
    Problem,
    Relayed,
    error,
    passed_on,
    read_whole,
    unreachable,
)
from loopbound.gateway.proxies import basic_login
from loopbound.gateway.routes import Routes
from loopbound.gateway.upstream import Upstream
from loopbound.state.effects import adrive
from loopbound.state.refusal import MARK, Halt
from loopbound.state.scope import Scope
from loopbound.transports import behind_gateway
from loopbound.transports.intercept import intercept
from loopbound.transports.messages import is_redirect
from loopbound.transports.refusal import refusal
from loopbound.values.outcome import BudgetExceeded, ReplyCut

CHALLENGE = {"proxy-authenticate": 'Basic realm="loopbound"', "connection": "close"}
_UPLOAD_URL = "x-goog-upload-url"
"""Google's SDKs send a file to this URL's path, but at the host of their base URL."""


class Relay:
    upstream: Upstream

    def __init__(
        self, scope: Scope, hosts: Hosts, routes: Routes, address: URL, reword: Callable[[str], str]
    ) -> None:
        self.scope, self.hosts, self.reword, self._routes = scope, hosts, reword, routes
        self._login = (basic_login(address) or "").partition(" ")[2]
        self.has_seen_a_call = False

    def is_the_program(self, authorization: str) -> bool:
        """Whether a Proxy-Authorization header has the password that only the program was given."""
        given = authorization.strip().rpartition(" ")[2]
        return given.isascii() and compare_digest(given, self._login)

    def addressed(
        self,
        origin: URL | None,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes],
    ) -> Incoming:
        """Work out where a request goes. `origin` is the far end of the tunnel that it came in, if any."""
        named, server, sent = None, None, passed_on(headers)
        if target.startswith(("http://", "https://")):  # as a proxy is asked
            named = URL(target, encoded=True)
            target = named.raw_path_qs
        if found := self._routes.find(target):
            server, target = found
            origin = server
            sent.popall("host", None)
            if login := basic_login(server):
                sent["authorization"] = login
        elif named and not origin:
            if not self.is_the_program(headers.get("proxy-authorization", "")):
                raise Problem(407, "this proxy serves only the program that it was started for.", CHALLENGE)
            origin = named
        if not (origin and target.startswith("/")):
            raise Problem(404, "there is nothing at this path. Use the whole of the base URL.")
        url = URL(f"{origin.origin()}{target}", encoded=True)
        return Incoming(method, url, sent, body, headers.get(gateway_caps.HEADER), server)

    async def reply_to(self, request: Incoming) -> Relayed:
        """Raises `ConnectionError` where the program should find that it could not connect."""
        if _is_worth_a_look(request):
            request = request._replace(body=await read_whole(request))
        caught = GatewayCaught(request, self.upstream, self.reword, self.note_call)
        try:
            is_counted = request.charged == behind_gateway.all_of_it()
            reply = None if is_counted else await adrive(intercept(caught, self.scope))
            reply = reply or (await caught.send(to_read=False)).response
            return self._with_its_urls(request, reply, may_leave=not caught.is_paid)
        except Problem:
            raise
        except Exception as failure:
            if caught.is_paid or request.url.scheme == "https":
                raise unreachable(request.url, failure) from None
            # A script that waits for its own server to start would take any reply for that server's.
            raise ConnectionResetError from None

    def note_call(self) -> None:
        self.has_seen_a_call = True

    def _with_its_urls(self, request: Incoming, reply: Relayed, *, may_leave: bool) -> Relayed:
        """Keep the URLs in a reply usable, and keep a redirect from leading a model call out of the run."""
        name = "location" if is_redirect(reply.status) else _UPLOAD_URL
        if name not in reply.headers:
            return reply
        target = request.url.join(URL(reply.headers[name], encoded=True))
        if request.server and (inside := self._routes.through_gateway(target, request.server)):
            reply.headers[name] = inside
        elif not (may_leave or self._would_be_seen(request, target)):
            raise Problem(502, f"the call was redirected to {target.origin()}. Point the base URL there.")
        return reply

    def _would_be_seen(self, request: Incoming, target: URL) -> bool:
        """A client of a replaced base URL may not use the proxy at all."""
        is_same = target.origin() == request.url.origin()
        return not request.server and (is_same or (target.host or "") in self.hosts)

    async def pass_back(
        self,
        reply: Relayed,
        begin: Callable[[], Awaitable[object]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> bool:
        """Write a reply as it comes. If this returns False, hang up, or a part would pass for the whole."""
        source, stream = reply.body, reply.stream
        if isinstance(source, bytes):
            await begin()
            await write(source)
            return True
        chunks = stream.awatch(source.content.iter_any()) if stream else source.content.iter_any()
        try:
            await begin()
            async for chunk in chunks:
                await write(chunk)
        except (Exception, Halt) as failure:
            if (why := self._reason(failure)) and source.content_type == "text/event-stream":
                await write(b"\n\nevent: error\ndata: %b\n\n" % why)
            return False
        finally:
            if stream:
                with suppress(BudgetExceeded, Halt, ReplyCut):  # nobody is here to be told
                    await adrive(stream.close(source.close))
            else:
                source.close()  # a connection whose reply was read to its end is back in the pool already
        return True

    def _reason(self, failure: BaseException) -> bytes | None:
        if isinstance(failure, BudgetExceeded) and (stop := failure.outcome.stop):
            return refusal(stop.bound, self.reword(stop.detail)).body
        if isinstance(failure, Halt | ReplyCut):
            return error(self.reword(str(failure).removeprefix(f"{MARK} ")))
        return None


def _is_worth_a_look(request: Incoming) -> bool:
    """Whether its body may show a model call that its path does not. Others are read only for their path."""
    headers = request.headers
    if request.method != "POST" or "content-encoding" in headers:
        return False
    if "content-length" in headers:  # clients label JSON in many ways
        return int(headers["content-length"]) <= MAX_BODY
    return "json" in headers.get("content-type", "")
