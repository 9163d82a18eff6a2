"""What the Responses API's image tool used. Another model draws, and the reply's own usage leaves it out."""

import re

from loopbound.dialects.openai_usage import usage_tokens
from loopbound.dialects.shapes import Json, obj, objects, string
from loopbound.values.prompt import OtherUsage, Tokens

_DEAREST_MODEL = "gpt-image-1"
_SQUARE = 1024 * 1024
_TOKENS_FOR_A_SQUARE = {"low": 272, "medium": 1_056}
_AT_HIGH_QUALITY = 4_160
_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})")


def image_usage(response: Json) -> tuple[OtherUsage, ...]:
    """The usage that the response states, or else what its pictures' sizes and qualities come to."""
    tools = [tool for tool in objects(response.get("tools")) if tool.get("type") == "image_generation"]
    model = (string(tools[0].get("model")) if tools else "") or _DEAREST_MODEL
    used = usage_tokens(
        obj(obj(response.get("tool_usage")).get("image_gen")), "input_tokens", "output_tokens"
    )
    if used is None:
        drawn = sum(
            _tokens_for(item)
            for item in objects(response.get("output"))
            if item.get("type") == "image_generation_call" and item.get("status") != "failed"
        )
        used = Tokens(0, drawn, extra=(("output_image_tokens", drawn),))
    return (OtherUsage(model, used, _DEAREST_MODEL),)


def _tokens_for(picture: Json) -> int:
    size = _SIZE.fullmatch(string(picture.get("size")))
    pixels = int(size[1]) * int(size[2]) if size else _SQUARE * 3 // 2
    return _TOKENS_FOR_A_SQUARE.get(string(picture.get("quality")), _AT_HIGH_QUALITY) * pixels // _SQUARE
