"""Gemini's generateContent, also on Vertex AI. The API takes each field in camelCase or snake_case."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from loopbound.dialects.base import StreamReader
from loopbound.dialects.continuations import MOST_PLAIN, MOST_STREAMED, Continuation
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, how_many, with_turn
from loopbound.dialects.shapes import Json, count, dump, obj, objects, parse, string, tokens, total
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import AskedCall, Reply, Tokens, ToolResult

_CLIENT_TOOLS = ("functionDeclarations", "function_declarations")
_COUNTED_ON_VERTEX = frozenset({"contents", "tools", "systemInstruction", "system_instruction"})


@cache
def _snake(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def spelling(data: Json, name: str) -> str:
    return snake if (snake := _snake(name)) in data else name


def field(data: Json, name: str) -> Any:
    return data[name] if name in data else data.get(_snake(name))


def model_in(path: str) -> str:
    return path.rpartition("/")[2].rpartition(":")[0]


def by_modality(pattern: str, details: object, number: str) -> dict[str, int]:
    """Media tokens by their names in the price list, such as input_audio_tokens."""
    return {
        pattern.format(modality): count(field(detail, number)) or 0
        for detail in objects(details)
        if (modality := string(detail.get("modality")).lower()) in ("audio", "image", "video")
    }


def describe_parts(inputs: Inputs, contents: object) -> None:
    for content in objects(contents if isinstance(contents, list) else [contents]):
        for part in objects(content.get("parts")):
            if "text" in part:
                continue
            if blob := obj(field(part, "inlineData")):
                kind = string(field(blob, "mimeType")).partition("/")[0]
                if kind != "text":
                    note = {"image": inputs.image, "audio": inputs.audio}.get(kind, inputs.file)
                    note(string(blob.get("data")))
            elif field(part, "fileData"):
                inputs.file("")
            elif result := field(part, "functionResponse"):
                describe_parts(inputs, result)


def gemini_reply(data: Json) -> Reply:
    usage, candidates = obj(field(data, "usageMetadata")), objects(data.get("candidates"))
    parts = _parts(candidates)
    calls = [call for part in parts if (call := obj(field(part, "functionCall"))).get("name")]
    tier = string(field(usage, "serviceTier") or field(usage, "trafficType")).lower()
    return Reply(
        _tokens(usage, candidates),
        string(field(data, "modelVersion")),
        tier.removeprefix("on_demand_") or None,
        None,
        any(field(candidate, "finishReason") == "MAX_TOKENS" for candidate in candidates),
        "".join([string(part.get("text")) for part in parts if not part.get("thought")]),
        tuple([AskedCall(string(call["name"]), call.get("args") or {}, id) for call, id in numbered(calls)]),
        media=any(field(part, "inlineData") for part in parts),
    )


def _parts(candidates: list[Json]) -> list[Json]:
    if not candidates or candidates[0].get("index"):
        return []
    return objects(obj(candidates[0].get("content")).get("parts"))


def numbered(calls: list[Json]) -> Iterable[tuple[Json, str]]:
    """Pair calls with results by name and order: ids are optional, and some clients invent them."""
    seen: Counter[str] = Counter()
    for call in calls:
        name = string(call.get("name"))
        seen[name] += 1
        yield call, f"{name}#{seen[name]}"


def _tokens(usage: Json, candidates: list[Json]) -> Tokens | None:
    input = total(field(usage, "promptTokenCount"), field(usage, "toolUsePromptTokenCount"))
    answer, whole = field(usage, "candidatesTokenCount"), count(field(usage, "totalTokenCount"))
    output = total(answer, field(usage, "thoughtsTokenCount"))
    if input is None or output is None or (answer is None and whole is None):
        return None
    queries = (
        field(obj(field(candidates[0], "groundingMetadata")), "webSearchQueries") if candidates else None
    )
    return tokens(
        input,
        max(output, (whole or 0) - input),
        field(usage, "cachedContentTokenCount"),
        None,
        web_searches=len(queries) if isinstance(queries, list) else 0,
        **by_modality("input_{}_tokens", field(usage, "promptTokensDetails"), "tokenCount"),
        **by_modality("cache_{}_read_tokens", field(usage, "cacheTokensDetails"), "tokenCount"),
        **by_modality("output_{}_tokens", field(usage, "candidatesTokensDetails"), "tokenCount"),
    )


class Generate(JsonRequest):
    api = "gemini"
    cap_fields = ("generationConfig",)
    reply_from = staticmethod(gemini_reply)

    @staticmethod
    def owns(path: str) -> bool:
        return True

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return True

    def model(self) -> str:
        return model_in(self.path)

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        config = obj(field(data, "generationConfig"))
        self.streamed = self.path.endswith(":streamGenerateContent")
        prompt.cap = count(field(config, "maxOutputTokens")) or None  # zero means unset
        prompt.choices = how_many(field(config, "candidateCount"), "candidateCount")
        prompt.tier = string(field(data, "serviceTier")).lower() or None
        if thinking := obj(field(config, "thinkingConfig")):
            outer, inner = spelling(data, "generationConfig"), spelling(config, "thinkingConfig")
            self.note_thinking(outer, inner, spelling(thinking, "thinkingBudget"), within_cap=False)
        if field(data, "cachedContent"):
            inputs.hidden("it uses cached content")
        if any(name not in _CLIENT_TOOLS for tool in objects(data.get("tools")) for name in tool):
            inputs.hosted_tool()
        describe_parts(inputs, data.get("contents"))
        describe_parts(inputs, field(data, "systemInstruction"))
        most = MOST_STREAMED if self.streamed else MOST_PLAIN
        self._continuation = Continuation(inputs, field(data, "continuationToken"), most)

    def results(self) -> Sequence[ToolResult]:
        found: list[Json] = []
        history = self.data.get("contents")
        for content in map(obj, reversed(history) if isinstance(history, list) else ()):
            if content.get("role") == "model":
                break
            parts = reversed(objects(content.get("parts")))
            found += [result for part in parts if (result := obj(field(part, "functionResponse")))]
        return [
            ToolResult(id, result.get("response"), bool(obj(result.get("response")).get("error")))
            for result, id in numbered(found[::-1])
        ]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        data, changes = self.data, dict[str, Any]()
        if cap is not None:
            changes |= _nested(data, "generationConfig", "maxOutputTokens", self._continuation.written + cap)
        if say is not None:
            history = data.get("contents")
            turn = {"role": "user", "parts": [{"text": say}]}
            changes["contents"] = with_turn([history] if isinstance(history, dict) else history, turn)
        if tools_off and any(field(tool, "functionDeclarations") for tool in objects(data["tools"])):
            changes |= _nested(data, "toolConfig", "functionCallingConfig", {"mode": "NONE"})
        return changes

    def counting(self) -> tuple[str, bytes] | None:
        if self.prompt.continues:
            return None
        path = self.path.rpartition(":")[0] + ":countTokens"
        if "/publishers/" not in path:
            return path, dump(
                {"generateContentRequest": self.data | {"model": f"models/{self.prompt.model}"}}
            )
        if field(self.data, "cachedContent"):  # Vertex AI counts only the fields that it is given
            return None
        config = spelling(self.data, "generationConfig")
        return path, dump(self.only(_COUNTED_ON_VERTEX | {config}))

    def read(self, content: bytes) -> Reply:
        data = parse(content)
        if not isinstance(data, list):
            return _part_of_answer(obj(data), self._continuation)
        reader = _Reader(self.read, self._continuation)  # without alt=sse, a stream is one JSON array
        for event in objects(data):
            reader.take(event)
        return reader.gathered()

    def reader(self) -> StreamReader:
        return _Reader(self.read, self._continuation)


def _part_of_answer(data: Json, continuation: Continuation) -> Reply:
    candidates = objects(data.get("candidates"))
    return continuation.note(gemini_reply(data), candidates and field(candidates[0], "continuationToken"))


def _nested(data: Json, outer: str, inner: str, value: object) -> Json:
    config = obj(field(data, outer))
    return {spelling(data, outer): config | {spelling(config, inner): value}}


class _Reader(EventReader):
    """There is no last event. Usage is a running total, final once a candidate has finished."""

    ending = b"finishReason"

    def __init__(self, read_whole: Callable[[bytes], Reply], continuation: Continuation) -> None:
        super().__init__(read_whole)
        self._continuation = continuation
        self._parts: list[Json] = []
        self._finished: list[Json] = []
        self._facts: Json = {}
        self._usage_is_final = self._media = False

    def take(self, event: Json) -> None:
        candidates = objects(event.get("candidates"))
        self._parts += [part for part in _parts(candidates) if "inlineData" not in part]
        for candidate in candidates:
            for part in objects(obj(candidate.get("content")).get("parts")):
                if part.get("thought") or candidate.get("index"):
                    self.saw(part.get("text"))
                else:
                    self._text.append(string(part.get("text")))
                    self._media |= "inlineData" in part
            if candidate.get("finishReason"):
                self._finished.append(candidate)
        self._facts |= event
        if "usageMetadata" in event:
            self._usage_is_final = bool(self._finished or obj(event.get("promptFeedback")).get("blockReason"))

    def gathered(self) -> Reply:
        first = (self._finished[0] if self._finished else {}) | {
            "index": 0,
            "content": {"parts": self._parts},
        }
        reply = _part_of_answer(self._facts | {"candidates": [first, *self._finished]}, self._continuation)
        reply.media = self._media
        if not self._usage_is_final:
            usage = {"totalTokenCount": 0} | obj(self._facts.get("usageMetadata"))
            reply.seen, reply.tokens = _tokens(usage, []), None
        return reply
