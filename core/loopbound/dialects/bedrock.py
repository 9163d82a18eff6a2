"""What Bedrock's APIs share."""

import re
from urllib.parse import unquote

from loopbound.dialects.shapes import Json, dump

_MODEL_IN_PATH = re.compile(r"/model/(.+)/[-a-z]+$")
_COUNTABLE = re.compile(r"(?:.*/)?(?:[a-z-]+\.)?(anthropic\.[\w.:-]+)")


def bedrock_model(path: str) -> str:
    found = _MODEL_IN_PATH.search(path)
    return unquote(found[1]) if found else ""


def bedrock_counting(path: str, counted: Json) -> tuple[str, bytes] | None:
    """Bedrock counts for Claude, and only under the model's own id, without a region's prefix."""
    if not (found := _COUNTABLE.fullmatch(bedrock_model(path))):
        return None
    return f"{path.partition('/model/')[0]}/model/{found[1]}/count-tokens", dump({"input": counted})
