"""Chat Completions has no endpoint that counts tokens. OpenAI's Responses API has, for the same models."""

import re

from loopbound.dialects.images import vision
from loopbound.dialects.shapes import Json, dump, obj, objects, string, text_of

OPENAI_MODEL = re.compile(r"(openai/)?(ft:)?(gpt-[4-9]|o\d\b)")
FOR_EACH_MESSAGE = 4
"""Tokens by which the two APIs' framing of a message may differ."""

_DEFINITIONS = ("tools", "functions", "tool_choice", "response_format", "prediction")


def as_responses_input(request: Json) -> list[Json]:
    """The request's text and files as user turns, which that API takes in any order.

    Tools and tool calls go as their JSON, which is longer than what a model is shown of them.
    Inline images and audio are left out, since their size bounds them.
    """
    definitions = {name: request[name] for name in _DEFINITIONS if request.get(name)}
    return [_turn(each) for each in [definitions, *objects(request.get("messages"))] if each]


def _turn(message: Json) -> Json:
    content = message.get("content")
    parts = objects(content)
    rest = {name: value for name, value in message.items() if value and name not in ("role", "content")}
    if refusals := [part["refusal"] for part in parts if "refusal" in part]:
        rest["refusals"] = refusals
    text = text_of(content) + (dump(rest).decode() if rest else "")
    files = [obj(part["file"]) | {"type": "input_file"} for part in parts if "file" in part]
    return {"role": "user", "content": [{"type": "input_text", "text": text}, *files, *_linked(message)]}


def allowed_for_linked_images(request: Json, model: str) -> int:
    """What was held for the images that a count includes. Their size is unknown, so each was the largest."""
    return vision(model).most * sum(len(_linked(each)) for each in objects(request.get("messages")))


def _linked(message: Json) -> list[Json]:
    parts = objects(message.get("content"))
    images = [obj(part.get("image_url")) for part in parts if part.get("type") == "image_url"]
    return [
        {"type": "input_image", "image_url": each["url"], "detail": each.get("detail") or "auto"}
        for each in images
        if string(each.get("url")).startswith(("http://", "https://"))
    ]
