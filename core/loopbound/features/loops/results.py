"""Read a tool's result for the loop rules: as the tool returned it, and as a request shows it."""

from collections.abc import Collection, Sequence

from loopbound.features.loops.progress import MISSING, Result, Step
from loopbound.features.loops.volatile import steady
from loopbound.values.fingerprints import fingerprint, parsed, without_echo
from loopbound.values.prompt import Prompt, ToolResult
from loopbound.values.tool_errors import is_error, is_missing_tool, reads_as_error

_TEXT_BLOCKS = ("text", "input_text")
_TARGET_WORDS = 4
"""An argument of up to this many words may only name a target, as "aws s3 ls payroll" does."""


def returned(
    name: str, arguments: object, value: object, failed: bool, volatile: Collection[str], key: bytes
) -> Result:
    failed = failed or reads_as_error(_text(value))
    value = steady(_without_block_ids(value))
    forms = (fingerprint("", value, volatile, key),)
    return _failure(forms, name, arguments, value, volatile, key) if failed else Result(forms)


def shown(
    step: Step, results: Sequence[ToolResult], prompt: Prompt | None, volatile: Collection[str], key: bytes
) -> Result:
    contents = [steady(_without_block_ids(result.content)) for result in results]
    value = contents[0] if len(contents) == 1 else contents
    forms = (fingerprint("", value, volatile, key),)
    if step.returned:  # the tool ran, and did not fail
        # The user's volatile fields may be lost in the text that a framework makes of a result.
        return Result((*forms, step.returned)) if volatile else Result(forms, returned=step.returned)
    offered = step.offered or (prompt and prompt.setup)
    if prompt and prompt.offers_tools and is_missing_tool(step.name, _text(results[0].content), offered):
        return Result(forms, MISSING)
    if all(
        each.is_error or is_error(each.content) or reads_as_error(_text(each.content)) for each in results
    ):
        return _failure(forms, step.name, step.arguments, value, volatile, key)
    return Result(forms)


def _failure(
    forms: tuple[str, ...], name: str, arguments: object, value: object, volatile: Collection[str], key: bytes
) -> Result:
    given = parsed(arguments)
    fields = given.values() if isinstance(given, dict) else [given]
    is_attempt = any(isinstance(text, str) and text.count(" ") >= _TARGET_WORDS for text in fields)
    return Result(forms, f"{name}/{without_echo(value, given, volatile, key)}", is_attempt)


def _is_text_block(value: object) -> bool:
    return type(value) is dict and value.get("type") in _TEXT_BLOCKS and type(value.get("text")) is str


def _without_block_ids(value: object) -> object:
    """A framework numbers the blocks of a message. Their ids are not part of what the tool said."""
    if type(value) is dict and type(value.get("error")) is list:
        return value | {"error": _without_block_ids(value["error"])}
    if type(value) is not list:
        return value
    return [block | {"id": None} if _is_text_block(block) and "id" in block else block for block in value]


def _text(value: object) -> str:
    if type(value) is list and value and _is_text_block(value[0]):
        value = value[0]["text"]
    return value if isinstance(value, str) else ""
