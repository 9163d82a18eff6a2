"""What every JSON request shares: reading it once, and changing as few bytes as possible."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from loopbound.dialects.base import ModelRequest, Unreadable
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.shapes import Json, count, dump, is_record, obj, parse
from loopbound.dialects.shown import shown_texts
from loopbound.values.prompt import Prompt, Reply

DROP: Any = object()
"""As the value of a change: take the field out."""

_LEAST_THINKING = 1024
_NOT_SETUP = frozenset(
    {"messages", "input", "contents", "prompt", "system", "instructions"}
    | {"systemInstruction", "system_instruction", "previous_response_id", "previous_interaction_id"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "stream", "stream_options"}
    | {"temperature", "top_p", "seed", "metadata", "user", "prompt_cache_key"}
    | {"continuationToken", "continuation_token", "thread", "resumption"}
    | {"inferenceConfig", "requestMetadata", "options", "message", "chat_history"}
)


class JsonRequest(ModelRequest):
    api: ClassVar[str]
    without: frozenset[str] = frozenset()
    """The fields that the `rewrite` under way may not add."""
    _thinking_at: tuple[str, ...] = ()

    @classmethod
    def of(cls, body: bytes, host: str, path: str, signed: bool) -> Self | None:
        data, path = parse(body, exact=True), path.rstrip("/")
        if isinstance(data, dict):
            is_ours = cls.claims(data, path) and (cls.owns(path) or "/v1/" in path or not is_record(data))
            return cls(body, data, host, path, signed) if is_ours else None
        if cls.owns(path) or (b'"model"' in body and body.lstrip().startswith(b"{")):
            raise Unreadable(
                f"the body of a request to the {cls.api} API is not a JSON object, or is nested over 200 deep"
            )
        return None

    def __init__(self, body: bytes, data: Json, host: str, path: str, signed: bool) -> None:
        self.body, self.data, self.path = body, data, path
        self.streamed = bool(data.get("stream"))
        tier = data.get("service_tier")
        setup = data.copy()
        for name in _NOT_SETUP.intersection(data):
            del setup[name]
        self.prompt = Prompt(
            self.model(),
            body,
            host,
            self.api,
            offers_tools=bool(data.get("tools")),
            tier=tier if isinstance(tier, str) and tier not in ("", "auto") else None,
            signed=signed,
            setup=setup,
            path=path,
        )
        inputs = Inputs(self.prompt)
        self.describe(inputs)
        inputs.finish()
        if not self.prompt.embedding:
            self.prompt.shows = shown_texts(data)

    @staticmethod
    def owns(path: str) -> bool:
        """Whether only a model's API would have this path."""
        return False

    @staticmethod
    @abstractmethod
    def claims(data: Json, path: str) -> bool:
        """Whether this is a model request, and not an application's own POST to a path of the same name."""

    def model(self) -> str:
        name = self.data.get("model")
        return name if name and isinstance(name, str) else segment_after("/deployments/", self.path)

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
        data = parse(content)
        return self.reply_from(data if isinstance(data, dict) else {})

    def rewrite(
        self,
        *,
        cap: int | None = None,
        say: str | None = None,
        tools_off: bool = False,
        thinking: int | None = None,
        without: frozenset[str] = frozenset(),
    ) -> bytes | None:
        data, prompt = self.data, self.prompt
        if prompt.signed:
            return None
        self.without = without
        wanted = self.changes(cap, say, tools_off and prompt.offers_tools)
        if prompt.thinking:
            budget = min(thinking or prompt.thinking, prompt.thinking)
            if cap is not None and budget >= cap:
                budget = min(budget, thinking_under(cap))
            name, *inner = self._thinking_at
            wanted[name] = _with_value(wanted.get(name, data[name]), inner, budget)
        changes = {}
        for name, value in wanted.items():
            if data.get(name, DROP) != value and (name not in without or data.get(name) is not None):
                changes[name] = value
        self.added = frozenset(changes)
        if not changes:
            return None
        if data and data.keys().isdisjoint(changes):  # spliced in, so that a long prompt is not rebuilt
            return b"".join((memoryview(self.body)[: self.body.rindex(b"}")], b",", dump(changes)[1:]))
        return dump({name: value for name, value in (data | changes).items() if value is not DROP})

    def takes_cap(self, without: frozenset[str]) -> bool:
        return not self.prompt.signed and any(
            name not in without or self.data.get(name) is not None for name in self.cap_fields
        )

    def new_fields(self) -> frozenset[str]:
        return frozenset(name for name in self.added if self.data.get(name) is None)

    def note_thinking(self, *keys: str, within_cap: bool = True) -> None:
        """Note the thinking budget under these keys, if any. `within_cap`: the API wants a cap above it."""
        value: object = self.data
        for key in keys:
            value = obj(value).get(key)
        if budget := count(value):
            self.prompt.thinking, self._thinking_at = budget, keys
            if within_cap:
                self.prompt.least_cap += min(budget, _LEAST_THINKING)

    def only(self, names: frozenset[str]) -> Json:
        return {name: value for name, value in self.data.items() if name in names}

    def read_count(self, content: bytes) -> int | None:
        data = obj(parse(content))
        return count(data.get("input_tokens") or data.get("totalTokens") or data.get("inputTokens")) or None


def thinking_under(cap: int) -> int:
    """A thinking budget that leaves a quarter of the cap or more for the answer.

    It is a power of two, so that it seldom moves as the cap falls: each change drops the provider's cache.
    """
    return 1 << (max(cap * 3 // 4, _LEAST_THINKING).bit_length() - 1)


def _with_value(holder: Any, keys: list[str], value: int) -> Any:
    return holder | {keys[0]: _with_value(holder[keys[0]], keys[1:], value)} if keys else value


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
