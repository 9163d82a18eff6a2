"""Gemini's Interactions API."""

from collections.abc import Callable, Sequence

from loopbound.dialects.base import StreamReader
from loopbound.dialects.continuations import MOST_STREAMED, Continuation
from loopbound.dialects.gemini import by_modality
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.request import JsonRequest, with_turn
from loopbound.dialects.shapes import Json, count, obj, objects, parse, string, text_of, tokens, total
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import AskedCall, Reply, ToolResult

_CONTENT = ("text", "image", "audio", "video", "document")
_SEARCHES = ("google_search", "google_maps")


def interaction_reply(data: Json) -> Reply:
    usage, steps = obj(data.get("usage")), objects(data.get("steps"))
    reply = Reply(
        model=string(data.get("model")),
        tier=string(data.get("service_tier")) or None,
        cut=data.get("status") == "incomplete",
        text="".join([text_of(step.get("content")) for step in steps if step.get("type") == "model_output"]),
        calls=tuple(
            AskedCall(string(step.get("name")), step.get("arguments"), string(step.get("id")))
            for step in steps
            if step.get("type") == "function_call"
        ),
        id=string(data.get("id")),
        pending=data.get("status") in ("queued", "in_progress"),
    )
    if not reply.pending and usage.get("total_output_tokens") is not None:
        grounded = [
            each for each in objects(usage.get("grounding_tool_count")) if each.get("type") in _SEARCHES
        ]
        reply.tokens = tokens(
            total(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
            total(usage["total_output_tokens"], usage.get("total_thought_tokens")),
            usage.get("total_cached_tokens"),
            None,
            web_searches=total(*[each.get("count") for each in grounded]),
            **by_modality("input_{}_tokens", usage.get("input_tokens_by_modality"), "tokens"),
            **by_modality("cache_{}_read_tokens", usage.get("cached_tokens_by_modality"), "tokens"),
            **by_modality("output_{}_tokens", usage.get("output_tokens_by_modality"), "tokens"),
        )
    return reply


class Interaction(JsonRequest):
    api = "interactions"
    cap_fields = ("generation_config",)
    reply_from = staticmethod(interaction_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        has_input = "input" in data or "previous_interaction_id" in data or "continuation_token" in data
        return has_input and ("model" in data or ("agent" in data and "/v1" in path))

    def model(self) -> str:
        return string(self.data.get("model") or self.data.get("agent"))

    def describe(self, inputs: Inputs) -> None:
        data, prompt = self.data, self.prompt
        prompt.cap = count(obj(data.get("generation_config")).get("max_output_tokens")) or None
        if data.get("previous_interaction_id"):
            inputs.server_history(data["previous_interaction_id"])
        if data.get("cached_content"):
            inputs.hidden("it uses cached content")
        if "model" not in data:
            prompt.signed = True  # an agent takes no generation_config
            prompt.repeatable = False
            inputs.unbounded("it runs a hosted agent")
        if any(tool.get("type") != "function" for tool in objects(data.get("tools"))):
            inputs.hosted_tool()
        inputs.blocks(data.get("input"))
        most = MOST_STREAMED
        if data.get("background"):  # the server joins the parts of a long answer, and bills the input of each
            prompt.repeatable, most = False, max(most, prompt.cap or 0)
            if most > MOST_STREAMED:
                inputs.unbounded("it has the server continue a long answer in the background")
        self._continuation = Continuation(inputs, data.get("continuation_token"), most)

    def read(self, content: bytes) -> Reply:
        data = obj(parse(content))
        return self._continuation.note(interaction_reply(data), data.get("continuation_token"))

    def _steps(self) -> list[Json]:
        given = self.data.get("input")
        if isinstance(given, str):
            given = {"type": "text", "text": given}
        steps = objects(given if isinstance(given, list) else [given])
        if steps and steps[0].get("type") in _CONTENT:
            return [{"type": "user_input", "content": steps}]
        return steps

    def results(self) -> Sequence[ToolResult]:
        found = []
        for step in reversed(self._steps()):
            if step.get("type") == "function_result":
                found.append(
                    ToolResult(string(step.get("call_id")), step.get("result"), bool(step.get("is_error")))
                )
            elif step.get("type") != "user_input":
                break
        return found[::-1]

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        changes: Json = {}
        config: Json = {} if cap is None else {"max_output_tokens": self._continuation.written + cap}
        if tools_off:
            config["tool_choice"] = "none"
        if config:
            changes["generation_config"] = obj(self.data.get("generation_config")) | config
        if say is not None:
            turn = {"type": "user_input", "content": [{"type": "text", "text": say}]}
            changes["input"] = with_turn(self._steps(), turn)
        return changes

    def reader(self) -> StreamReader:
        return InteractionReader(self.read, self._continuation, background=bool(self.data.get("background")))


class InteractionReader(EventReader):
    ending = b"interaction.completed"

    def __init__(
        self,
        read_whole: Callable[[bytes], Reply],
        continuation: Continuation | None = None,
        *,
        background: bool = True,
    ) -> None:
        super().__init__(read_whole)
        self._continuation, self._background = continuation, background
        self._interaction: Json = {}
        self._calls: dict[int | None, tuple[Json, list[str]]] = {}

    def take(self, event: Json) -> None:
        kind, index = event.get("event_type"), count(event.get("index"))
        if kind == "step.delta":
            delta = obj(event.get("delta"))
            if delta.get("type") == "text":
                self._text.append(string(delta.get("text")))
            elif index in self._calls:
                self.add_arguments(self._calls[index][1], delta.get("arguments"))
            else:
                self.saw(obj(delta.get("content")).get("text"))
        elif kind == "step.start":
            step = obj(event.get("step"))
            if step.get("type") == "function_call":
                self._calls[index] = (step, [])
            elif step.get("type") == "model_output":
                self._text.append(text_of(step.get("content")))
        elif kind == "interaction.created":
            self._interaction = {"id": obj(event.get("interaction")).get("id")}
        elif kind == "interaction.completed":
            self._interaction = obj(event.get("interaction"))
            self.done = True

    def gathered(self) -> Reply:
        steps = [
            step | {"arguments": "".join(parts) or step.get("arguments")}
            for step, parts in self._calls.values()
        ]
        steps.append({"type": "model_output", "content": "".join(self._text)})
        reply = interaction_reply(self._interaction | {"steps": steps})
        reply.pending |= self._background and not self.done
        if self._continuation:
            self._continuation.note(reply, self._interaction.get("continuation_token"))
        return reply
