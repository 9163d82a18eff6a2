"""Arguments that are valid for a tool's JSON schema, and differ from one seed to the next."""

import math
from datetime import date, timedelta
from typing import Any

from ._values import Json

OPTIONAL_DEPTH = 4  # below this only what is required is filled in, so that recursive schemas end


def sample(schema: Json, seed: int) -> Json:
    arguments: Json = _value({"type": "object"} | schema, schema, seed, 0)
    return arguments


def _value(schema: Any, root: Json, seed: int, depth: int) -> Any:
    if not isinstance(schema, dict):  # `true` allows anything
        schema = {}
    if "$ref" in schema:
        target = root
        for name in schema["$ref"].split("/")[1:]:
            target = target[name]
        return _value(target, root, seed, depth)
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][seed % len(schema["enum"])]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        options = sorted(options, key=lambda option: option.get("type") == "null")
        return _value(options[0 if depth < OPTIONAL_DEPTH else -1], root, seed, depth)
    kind = schema.get("type") or ("object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = min(kind, key=lambda name: name == "null")
    match kind.lower():
        case "object":
            return {
                name: _value(inner, root, seed, depth + 1)
                for name, inner in schema.get("properties", {}).items()
                if depth < OPTIONAL_DEPTH or name in schema.get("required", ())
            }
        case "array":
            length = max(int(schema.get("minItems", 0)), depth < OPTIONAL_DEPTH)
            items = schema.get("prefixItems") or [schema.get("items")] * length
            return [_value(item, root, seed + index, depth + 1) for index, item in enumerate(items)]
        case "integer" | "number":
            return _number(schema, seed)
        case "boolean":
            return seed % 2 == 0
        case "null":
            return None
    return _string(schema, seed)


def _number(schema: Json, seed: int) -> float:
    step: float = schema.get("multipleOf", 1)
    low = max(
        schema.get("minimum", -math.inf), math.nextafter(schema.get("exclusiveMinimum", -math.inf), math.inf)
    )
    high = min(
        schema.get("maximum", math.inf), math.nextafter(schema.get("exclusiveMaximum", math.inf), -math.inf)
    )
    if low <= seed * step <= high:
        return seed * step
    first = math.ceil(max(low, -1e15) / step)
    count = math.floor(min(high, 1e15) / step) - first + 1
    value: float = (first + seed % count) * step if count > 0 else (low + high) / 2
    return value


def _string(schema: Json, seed: int) -> str:
    day = date(2000, 1, 1) + timedelta(days=seed % 100_000)
    formats = {
        "date": f"{day}",
        "date-time": f"{day}T00:00:00Z",
        "email": f"user{seed}@example.invalid",
        "uri": f"https://example.invalid/{seed}",
        "uuid": f"00000000-0000-4000-8000-{seed:012}",
    }
    text = formats.get(schema.get("format", ""), f"item {seed}").rjust(int(schema.get("minLength", 0)), "x")
    return text[max(0, len(text) - int(schema.get("maxLength", len(text)))) :]
