"""Chat Completions replies, whole and streamed."""

import re
from collections.abc import Callable
from itertools import compress

from loopbound.dialects.openai_usage import usage_cost, usage_tokens
from loopbound.dialects.shapes import Json, count, obj, objects, parse, string, text_of
from loopbound.dialects.sse import BATCH, EventReader, data_of, end_of_events
from loopbound.values.prompt import AskedCall, Reply

_EVENT = re.compile(rb".*?(?:\n\r?\n|\r\r)|.+", re.DOTALL)
_TEXT_EVENT = re.compile(
    rb'data: \{"id":[^\[]{0,400}+\[\{"index":0,"delta":\{"content":"([^"\\]*+(?:\\.[^"\\]*+)*+)"\}'
    rb'(?:,"logprobs":null)?,"finish_reason":null\}\](?:,"usage":null)?(?:,"obfuscation":"\w*+")?\}\n\n'
)
_USAGE = b'"prompt_tokens"'


def chat_reply(data: Json) -> Reply:
    """Nearly every call ends here, so the usual shapes are checked in line."""
    choices, usage = objects(data.get("choices")), data.get("usage")
    model, tier = data.get("model"), data.get("service_tier")
    reply = Reply(None, model if isinstance(model, str) else "", tier if isinstance(tier, str) else None)
    # llama.cpp, which sends timings, reports only one choice's usage.
    if isinstance(usage, dict) and not (len(choices) > 1 and "timings" in data):
        reply.tokens = usage_tokens(usage, "prompt_tokens", "completion_tokens")
        reply.usd = usage_cost(usage)
    if choices:
        for choice in choices:
            reply.cut |= choice.get("finish_reason") == "length"
        message = choices[0].get("message")
        message = message if isinstance(message, dict) else {}
        content = message.get("content") or choices[0].get("text") or ""
        reply.text = content if isinstance(content, str) else text_of(content)
        if not content:
            reply.media = bool(message.get("audio") or message.get("images"))
        if message.get("tool_calls") or message.get("function_call"):
            reply.calls = tuple(map(asked_call, _calls(message)))
    return reply


def asked_call(call: Json) -> AskedCall:
    tool = obj(call.get("function") or call.get("custom"))
    name = string(tool.get("name"))
    return AskedCall(name, tool.get("arguments", tool.get("input")), string(call.get("id")) or name)


def _calls(message: Json) -> list[Json]:
    if legacy := message.get("function_call"):
        return [{"function": legacy}]
    return objects(message.get("tool_calls"))


class ChatReader(EventReader):
    ending = b"[DONE]"

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._calls: dict[object, tuple[AskedCall, list[str]]] = {}
        self._finished: dict[int, object] = {}
        self._facts: Json = {}
        self._usage_is_final = False

    def read_events(self, events: bytes) -> None:
        """Text alone, in OpenAI's own spelling, is most of a stream: take it without parsing its event."""
        pieces = _TEXT_EVENT.split(events)
        others, texts = pieces[::2], pieces[1::2]
        if events.count(b"\n") != 2 * len(texts) + b"".join(others).count(b"\n"):
            others, texts = [events], []  # a match began in an earlier event, which has no choices
        self._any_event |= bool(texts)
        start = 0
        for at in (*compress(range(len(texts)), others), len(texts)):
            self._text.append(string(parse(b'"%b"' % b"".join(texts[start:at]))))
            super().read_events(others[at])
            start = at

    def take(self, event: Json) -> None:
        choices = objects(event.get("choices"))
        for choice in choices:
            index = count(choice.get("index")) or 0
            if reason := choice.get("finish_reason"):
                self._finished[index] = reason
            delta = obj(choice.get("delta"))
            text = text_of(delta.get("content") or choice.get("text"))
            if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                self.saw(thought)
            if index == 0:
                self._text.append(text)
                for call in _calls(delta):
                    self._take_call(call)
            else:
                self.saw(text)
        self._facts.update({name: value for name, value in event.items() if value})
        if not event.get("usage") and (usage := obj(event.get("x_groq")).get("usage")):
            self._facts["usage"], self._usage_is_final = usage, True
        if event.get("usage"):  # some servers put a running total in every chunk
            self._usage_is_final = bool(self._finished) or not choices

    def _take_call(self, call: Json) -> None:
        piece, index = asked_call(call), count(call.get("index"))
        key = index if index is not None else string(call.get("id")) or next(reversed(self._calls), 0)
        self.add_arguments(self._calls.setdefault(key, (piece, []))[1], piece.arguments)

    def gathered(self) -> Reply:
        endings = [{"finish_reason": reason} for reason in self._finished.values()]
        reply = chat_reply(self._facts | {"choices": endings})
        if not (self._usage_is_final or (self.done and "error" not in self._facts)):
            reply.seen, reply.tokens, reply.usd = reply.tokens, None, None
        reply.text = "".join(self._text)
        reply.calls = tuple([call._replace(arguments="".join(parts)) for call, parts in self._calls.values()])
        return reply


class UsageRemover(ChatReader):
    """Takes out the usage chunk that the caller did not ask for. Only an unfinished event waits."""

    def __init__(self, read_whole: Callable[[bytes], Reply]) -> None:
        super().__init__(read_whole)
        self._kept = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        kept, unread = self._kept, self._unread
        is_whole = not kept and chunk[-2:] == b"\n\n"
        if is_whole and chunk.find(_USAGE) < 0 and chunk.find(b"[DONE]") < 0 and len(unread) < BATCH:
            unread += chunk  # nearly every chunk, so it is spared the general way
            return chunk
        super().feed(chunk)
        if not is_whole:
            kept += chunk
            end = end_of_events(kept, len(kept) - len(chunk) - 2)
            chunk = bytes(kept[:end])
            del kept[:end]
        return _without_usage(chunk) if chunk.find(_USAGE) >= 0 else chunk

    def flush(self) -> bytes:
        rest = _without_usage(bytes(self._kept))
        self._kept.clear()
        return rest


def _without_usage(events: bytes) -> bytes:
    at = events.find(_USAGE)
    if at < 0:
        return events
    start = end_of_events(events[:at], 0)
    return events[:start] + b"".join([e for e in _EVENT.findall(events, start) if not _is_usage(e)])


def _is_usage(event: bytes) -> bool:
    data = obj(parse(data_of(event))) if _USAGE in event else {}
    return bool(data.get("usage")) and not data.get("choices") and not data.get("error")
