"""Embeddings at OpenAI and Gemini: input only, and nothing to rewrite."""

from collections.abc import Sequence

from loopbound.dialects.base import StreamReader
from loopbound.dialects.gemini import describe_parts, model_in
from loopbound.dialects.inputs import Inputs
from loopbound.dialects.openai_usage import usage_cost
from loopbound.dialects.request import JsonRequest
from loopbound.dialects.shapes import Json, obj, objects, string, tokens, total
from loopbound.dialects.sse import EventReader
from loopbound.values.prompt import Reply, ToolResult


def embedding_reply(data: Json) -> Reply:
    usage = obj(data.get("usage"))
    each = [obj(obj(p.get("embeddings")).get("statistics")) for p in objects(data.get("predictions"))]
    taken = (
        usage.get("prompt_tokens")
        or usage.get("total_tokens")
        or obj(data.get("usageMetadata")).get("promptTokenCount")
        or total(*[statistics.get("token_count", -1) for statistics in each])
    )
    return Reply(tokens(taken, 0), string(data.get("model")), usd=usage_cost(usage))


class Embedding(JsonRequest):
    api = "embeddings"
    reply_from = staticmethod(embedding_reply)

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return "input" in data and ("model" in data or "/deployments/" in path)

    def describe(self, inputs: Inputs) -> None:
        prompt = self.prompt
        prompt.embedding, prompt.cap, prompt.least_cap, self.streamed = True, 0, 0, False
        given = self.data.get("input")
        if isinstance(given, list) and given:
            rows = given if isinstance(given[0], list) else [given]
            if all(isinstance(row, list) and set(map(type, row)) == {int} for row in rows):
                prompt.text = b""
                prompt.extra_input = sum(
                    len(row) + 2 for row in rows
                )  # a server may add start and end tokens

    def results(self) -> Sequence[ToolResult]:
        return ()

    def changes(self, cap: int | None, say: str | None, tools_off: bool) -> Json:
        return {}

    def reader(self) -> StreamReader:
        return _Reader(self.read)


class GeminiEmbedding(Embedding):
    @staticmethod
    def owns(path: str) -> bool:
        return not path.endswith(":predict")

    @staticmethod
    def claims(data: Json, path: str) -> bool:
        return not path.endswith(":predict") or "embedding" in model_in(path)

    def model(self) -> str:
        return model_in(self.path)

    def describe(self, inputs: Inputs) -> None:
        super().describe(inputs)
        for request in [self.data, *objects(self.data.get("requests"))]:
            describe_parts(inputs, request.get("content"))


class _Reader(EventReader):
    """No API streams embeddings: the bytes are read whole."""

    ending = b"[DONE]"

    def take(self, event: Json) -> None:
        pass

    def gathered(self) -> Reply:
        return Reply()
