"""What every JSON request shares: reading it once, and changing as few bytes as possible."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from pydantic_core import to_json

from loopbound.dialects.base import ModelRequest, Unreadable
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.shapes import Json, count, obj, parse, string
from loopbound.values.exchange import Prompt, Reply

DROP: Any = object()
"""As the value of a change: take the field out."""

_LEAST_THINKING = 1024
_NOT_SETUP = frozenset(
    {"messages", "input", "contents", "prompt", "system", "instructions"}
    | {"systemInstruction", "system_instruction", "previous_response_id", "previous_interaction_id"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options"}
    | {"temperature", "top_p", "seed", "metadata", "user", "prompt_cache_key"}
    | {"continuationToken", "continuation_token", "thread", "resumption"}
)


class JsonRequest(ModelRequest):
    api: ClassVar[str]

    @classmethod
    def of(cls, body: bytes, host: str, path: str, fixed: bool) -> Self | None:
        data, path = parse(body), path.rstrip("/")
        if isinstance(data, dict):
            return cls(body, data, host, path, fixed) if cls.claims(data, path) else None
        if cls.owns(path) or (b'"model"' in body and body.lstrip().startswith(b"{")):
            raise Unreadable(
                f"the body of a request to the {cls.api} API is not a JSON object, or is nested over 200 deep"
            )
        return None

    def __init__(self, body: bytes, data: Json, host: str, path: str, fixed: bool) -> None:
        self.body, self.data, self.path = body, data, path
        self.streamed = bool(data.get("stream"))
        tier = string(data.get("service_tier"))
        self.prompt = Prompt(
            self.model(),
            body,
            host,
            self.api,
            offers_tools=bool(data.get("tools")),
            tier=tier if tier and tier != "auto" else None,
            fixed=fixed,
            setup={name: value for name, value in data.items() if name not in _NOT_SETUP},
        )
        inputs = Inputs(self.prompt)
        self.describe(inputs)
        inputs.finish()

    @staticmethod
    def owns(path: str) -> bool:
        """Whether only a model's API would have this path."""
        return False

    @staticmethod
    @abstractmethod
    def claims(data: Json, path: str) -> bool:
        """Whether this is a model request, and not an application's own POST to a path of the same name."""

    def model(self) -> str:
        return string(self.data.get("model")) or segment_after("/deployments/", self.path)

    @abstractmethod
    def describe(self, inputs: Inputs) -> None:
        """Fill in the rest of `prompt`."""

    @abstractmethod
    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        """The top-level fields that `rewrite` must set."""

    @staticmethod
    @abstractmethod
    def reply_from(data: Json) -> Reply: ...

    def read(self, content: bytes) -> Reply:
        return self.reply_from(obj(parse(content)))

    def rewrite(
        self, *, cap: int | None = None, say: str | None = None, tools_off: bool = False
    ) -> bytes | None:
        if self.prompt.fixed:
            return None
        data = self.data
        wanted = self.changes(cap, say, tools_off and self.prompt.offers_tools)
        changes = {name: value for name, value in wanted.items() if data.get(name, DROP) != value}
        if not changes:
            return None
        if data and data.keys().isdisjoint(
            changes
        ):  # new fields are spliced in: a long prompt is not rebuilt
            return b"".join((memoryview(self.body)[: self.body.rindex(b"}")], b",", to_json(changes)[1:]))
        return to_json({name: value for name, value in (data | changes).items() if value is not DROP})

    def allow_for_thinking(self) -> None:
        if obj(self.data.get("thinking")).get("budget_tokens"):
            self.prompt.least_cap += _LEAST_THINKING

    def thinking_under(self, cap: int) -> Json:
        """Anthropic wants the thinking budget below the cap. A quarter is left for the answer."""
        thinking = obj(self.data.get("thinking"))
        if (count(thinking.get("budget_tokens")) or 0) < cap:
            return {}
        return {"thinking": thinking | {"budget_tokens": max(_LEAST_THINKING, cap * 3 // 4)}}


def own_cap(value: object) -> int | None:
    """A request's cap. To llama.cpp, -1 is no cap and 0 is one token."""
    cap = count(value)
    return None if cap is None else max(cap, 1)


def how_many(value: object, name: str) -> int:
    """A field that multiplies the output."""
    if value is None:
        return 1
    if (number := count(value)) is None:
        raise Unreadable(f"the request's {name} is not a whole number")
    return max(number, 1)


def with_turn(history: object, turn: Json) -> list[Any]:
    return [*history, turn] if isinstance(history, list) else [turn]


def segment_after(marker: str, path: str) -> str:
    return path.partition(marker)[2].partition("/")[0]
