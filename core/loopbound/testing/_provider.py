"""The provider: record a request, check it, ask the script, bill, reply."""

import itertools
import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal
from typing import Self
from urllib.parse import unquote, urlsplit

from . import _apis, _signature, _sockets
from ._batches import Batches
from ._bill import USUAL_MAX_OUTPUT, Bill, PriceList, Prices, Usage
from ._cache import Cache, Cached
from ._counting import counted
from ._framing import encode
from ._media import Media
from ._output import Output, produce
from ._prompt import Prompt, Rejected, Turn
from ._scripts import answers, as_function
from ._server import Incoming, Outgoing, Server
from ._sessions import Sessions
from ._shop import Till, Worked
from ._values import Json, Message, Reply, Request, Script

DUMMY_KEY = "scripted-provider-dummy-key"
CREDENTIAL = re.compile("authorization|key|secret|cookie|token$")
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
LAST_ANSWER = "Final Answer: the scripted provider cut this run off."


class Provider:
    """A model provider on loopback that answers from a script and keeps its own bill.

    Use it as a context manager.

    Args:
        script: A function from a `Request` to a `Reply` or text, or a list of them whose last repeats. By
            default it answers "Done.".
        cutoff: After this many calls it gives one plain answer, and then rejects every call.
        prices: More models, as `{name: {"input": 1, "output": 4}}` in dollars per million tokens. Each may
            also have `cache_read`, `cache_write` and `max_output`.
        caching: Bill a repeated prefix of 1,024 tokens or more at the cache's rates.
        stop_on_close: Bill a stream that the client closes only as far as it got.
        counting: With False, the endpoints that count tokens answer 404, as a proxy's may.
    """

    def __init__(
        self,
        script: Script | None = None,
        *,
        cutoff: int = 500,
        prices: Prices | None = None,
        caching: bool = False,
        stop_on_close: bool = False,
        counting: bool = True,
    ) -> None:
        if type(cutoff) is not int or cutoff < 0:
            raise ValueError(f"Provider(cutoff={cutoff!r}) must be a whole number, zero or more.")
        self.cutoff = cutoff
        self.caching = caching
        self.stop_on_close = stop_on_close
        self.counting = counting
        self._prices = PriceList(prices or {})
        self._lock = threading.Lock()
        self._server: Server | None = None
        self._fault: BaseException | None = None
        self._ids = itertools.count(1)
        self._script = script
        self.reset()

    def __enter__(self) -> Self:
        return self.start()

    def start(self) -> Self:
        """Serve until the program ends. A `with` block does this too, and stops it afterwards."""
        if self._server and not self._server.closed.is_set():
            raise RuntimeError("This Provider is already running.")
        self._server = Server(self._respond, _sockets.serve)
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Stop, and raise the first exception that the script raised, so that none is lost."""
        if self._server:
            self._server.close()
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def reset(self) -> None:
        """Forget the requests and the bill, and start a list of replies from its first again."""
        with self._lock:
            self.script = self._script
            self.requests: list[Request] = []
            self.other_requests: list[Request] = []
            self.bill = Bill()
            self.peak_concurrency = 0
            self._in_flight: set[int] = set()
            self._histories: dict[str, list[Turn]] = {}
            self._sellers = [seller(Till(self._work, self._pay)) for seller in (Media, Batches, Sessions)]
            self.expire_cache()

    def expire_cache(self) -> None:
        """Forget the cached prompts, as a provider does after some minutes."""
        self._cache = Cache()

    @property
    def script(self) -> Script | None:
        """A function from a `Request` to a `Reply` or text, or a list of them whose last repeats."""
        return self._script

    @script.setter
    def script(self, script: Script | None) -> None:
        self._next_reply = as_function(answers() if script is None else script)
        self._script = script

    @property
    def cut_off(self) -> bool:
        """Whether more than `cutoff` calls arrived, so that the provider stopped following the script."""
        return self.bill.calls > self.cutoff

    @property
    def url(self) -> str:
        """The base URL for Anthropic, Gemini and Azure clients."""
        if self._server is None:
            raise RuntimeError(
                "The Provider has no address until it starts: use `with Provider() as provider`."
            )
        return f"http://127.0.0.1:{self._server.port}"

    @property
    def base_url(self) -> str:
        """The base URL for OpenAI clients."""
        return f"{self.url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point the vendors' SDKs here, with dummy keys."""
        urls = ("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "GOOGLE_GEMINI_BASE_URL")
        vendors = ("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE")
        return (
            dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), self.base_url)
            | dict.fromkeys(urls, self.url)
            | {f"{vendor}_API_KEY": DUMMY_KEY for vendor in vendors}
        )

    @property
    def aws_env(self) -> dict[str, str]:
        """The variables that point Bedrock's clients here, with dummy keys whose signatures are checked."""
        urls = (
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            "AWS_BEDROCK_RUNTIME_ENDPOINT",
            "ANTHROPIC_BEDROCK_BASE_URL",
        )
        return (
            dict.fromkeys(urls, self.url)
            | dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1")
            | {"AWS_ACCESS_KEY_ID": _signature.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": _signature.SECRET_KEY}
            | {"AWS_EC2_METADATA_DISABLED": "true"}
        )

    def _respond(self, incoming: Incoming, in_flight: ExitStack) -> Outgoing:
        path = unquote(urlsplit(incoming.target).path)
        api, dialect = _apis.route(incoming.method, path)
        body: Json = {}
        answer: Json = {"ok": True}
        prompt, problem = Prompt(), ""
        try:
            body = {**json.loads(incoming.raw)}
            if api == "embeddings":
                prompt.model, answer, tokens = _apis.embed(dialect, path, body)
                self._charge(prompt.model, Usage(tokens))
            elif api == "count_tokens":
                prompt = self._read(_apis.counted_as(dialect, body), path, counted(body))
                answer = _apis.count(dialect, prompt)
            elif api != "other":
                prompt = self._read(dialect, path, body)
                self._check(dialect, prompt, body)
        except Rejected as rejection:
            problem = str(rejection)
        except MALFORMED as error:
            problem = "" if api == "other" else f"The request is malformed: {type(error).__name__}: {error}"
        request = self._record(incoming, api, path, body, prompt)
        status = 400
        if api == "count_tokens" and not self.counting:
            status, problem = 404, "Not found."
        elif _signature.is_wrong(incoming):
            status, problem = (
                403,
                "The request signature we calculated does not match the signature you provided.",
            )
        if api == "other" and not problem and (sold := self._sell(incoming, path, body)):
            return sold
        if api not in _apis.MODEL_APIS:
            return _refusal(dialect, problem, status) if problem else Outgoing(encode(answer))
        with self._lock:
            self._in_flight.add(id(request))
            self.peak_concurrency = max(self.peak_concurrency, len(self._in_flight))
        in_flight.callback(self._in_flight.discard, id(request))
        if request.number > self.cutoff + 1:
            problem = f"The scripted provider cut this run off after {self.cutoff} calls."
        try:
            outgoing = (
                _refusal(dialect, problem, status)
                if problem
                else self._follow_script(dialect, request, prompt, in_flight)
            )
        except BaseException as fault:  # pytest.fail() in a script is no Exception
            outgoing = self._after_fault(dialect, fault)
        if outgoing.reply.status >= 300:
            with self._lock:
                self.bill = replace(self.bill, failed=self.bill.failed + 1)
        return outgoing

    def _after_fault(self, dialect: _apis.Dialect, fault: BaseException) -> Outgoing:
        self._fault = self._fault or fault
        return _refusal(dialect, f"The provider's script raised {fault!r}.")

    def _sell(self, incoming: Incoming, path: str, body: Json) -> Outgoing | None:
        try:
            return next(filter(None, (each.answer(incoming, path, body) for each in self._sellers)), None)
        except BaseException as fault:
            return self._after_fault(_apis.route("", "")[1], fault)

    def _work(self, path: str, body: Json) -> Worked:
        """A request of a batch or a hosted session. It is among `requests`, like any other."""
        api, dialect = _apis.route("POST", path)
        prompt = self._read(dialect, path, body)
        request = self._record(Incoming("POST", path, {}, encode(body)), api, path, body, prompt)
        output = produce(self._scripted(request), request, prompt, f"{next(self._ids):06}", Cached())
        usd = self._prices.charge(Bill(), output.model, output.billed).usd
        return Worked(dialect.whole(output, body), output.billed, usd)

    def _pay(self, usd: Decimal, usage: Usage) -> None:
        with self._lock:
            bill = self.bill
            taken, given = bill.input_tokens + usage.input, bill.output_tokens + usage.output
            self.bill = replace(bill, input_tokens=taken, output_tokens=given, usd=bill.usd + usd)

    def _read(self, dialect: _apis.Dialect, path: str, body: Json) -> Prompt:
        prompt = dialect.read(path, body)
        prompt.turns[:0] = self._histories.get(body.get("previous_response_id") or "", ())
        return prompt

    def _check(self, dialect: _apis.Dialect, prompt: Prompt, body: Json) -> None:
        dialect.check(prompt, body)
        model = self._prices.find(prompt.model)
        if model and model.max_output and (prompt.cap or 0) > model.max_output:
            raise Rejected(
                f"The output cap {prompt.cap} is too large: {prompt.model} allows {model.max_output}."
            )

    def _record(self, incoming: Incoming, api: str, path: str, body: Json, prompt: Prompt) -> Request:
        model = self._prices.find(prompt.model)
        headers = {
            name: "[redacted]" if CREDENTIAL.search(name) else v for name, v in incoming.headers.items()
        }
        with self._lock:
            log = self.requests if api in _apis.MODEL_APIS else self.other_requests
            request = Request(
                number=len(log) + 1,
                api=api,
                method=incoming.method,
                path=path,
                headers=headers,
                body=body,
                raw=incoming.raw,
                model=prompt.model,
                stream=prompt.stream,
                cap=prompt.cap,
                max_output=(model and model.max_output) or USUAL_MAX_OUTPUT,
                schemas=prompt.schemas,
                messages=[Message(turn.role, turn.text) for turn in prompt.turns],
                tool_turns=sum(bool(turn.calls) for turn in prompt.turns),
                input_tokens=prompt.tokens,
            )
            log.append(request)
            if log is self.requests:
                self.bill = replace(self.bill, calls=self.bill.calls + 1)
        return request

    def _scripted(self, request: Request) -> Reply:
        said = LAST_ANSWER if request.number > self.cutoff else self._next_reply(request)
        reply = Reply(said) if isinstance(said, str) else said
        if not isinstance(reply, Reply):
            raise TypeError(f"A script must return a Reply or a string, not {type(said).__name__}.")
        return reply

    def _follow_script(
        self, dialect: _apis.Dialect, request: Request, prompt: Prompt, in_flight: ExitStack
    ) -> Outgoing:
        reply = self._scripted(request)
        raw = reply.raw.encode() if isinstance(reply.raw, str) else reply.raw
        if reply.status >= 300:
            error = dialect.error(reply.status, reply.text or f"Scripted error {reply.status}.")
            return Outgoing(encode(error) if raw is None else raw, reply)
        with self._lock:
            cached = self._cache.use(prompt) if self.caching else Cached()
        output = produce(reply, request, prompt, f"{next(self._ids):06}", cached)
        self._charge(output.model, output.billed, output.tier)
        if request.api == "responses":
            self._remember(request, prompt, output)
        streaming = {"content-type": dialect.FRAMING.content_type}
        if raw is not None:
            return Outgoing(iter([raw]), reply, streaming) if request.stream else Outgoing(raw, reply)
        if request.stream:
            events = _apis.stream(dialect, output, request.body, reply.extra)
            if self.stop_on_close:
                events = self._billed_as_sent(list(events), output, reply, in_flight)
            return Outgoing(events, reply, streaming)
        return Outgoing(encode(dialect.whole(output, request.body)), reply, _apis.headers(dialect, output))

    def _billed_as_sent(
        self, events: list[bytes], output: Output, reply: Reply, in_flight: ExitStack
    ) -> Iterator[bytes]:
        """When the request ends, take off the bill what was not written. Reasoning fills the delay."""
        began, unsent, requests = time.monotonic(), iter(events), self.requests

        def refund() -> None:
            thought = min((time.monotonic() - began) / reply.delay, 1) if reply.delay else 1
            sent = 0.5 if reply.drop == "mid" else 1 - len(list(unsent)) / len(events)
            written = output.billed.output - output.unwritten(thought, sent)
            with self._lock:
                if requests is not self.requests:  # reset() has started a new bill
                    return
                bill = self._prices.charge(
                    self.bill, output.model, output.billed._replace(output=written), output.tier
                )
                self.bill = self._prices.charge(bill, output.model, output.billed, output.tier, times=-1)

        in_flight.callback(refund)
        return unsent

    def _remember(self, request: Request, prompt: Prompt, output: Output) -> None:
        """Keep the history that a later `previous_response_id` stands for."""
        said = Turn(
            "assistant", output.text, [(call.id, call.name + call.arguments) for call in output.calls]
        )
        history = [
            turn
            for turn in prompt.turns
            if (turn.role, turn.text) != ("system", request.body.get("instructions"))
        ]
        self._histories[f"resp_{output.id}"] = [*history, said]

    def _charge(self, model: str, usage: Usage, tier: str | None = None) -> None:
        with self._lock:
            self.bill = self._prices.charge(self.bill, model, usage, tier)


def _refusal(dialect: _apis.Dialect, message: str, status: int = 400) -> Outgoing:
    return Outgoing(
        encode(dialect.error(status, message)), Reply(status=status, headers={"x-should-retry": "false"})
    )
