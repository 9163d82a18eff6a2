"""What a person has allowed on top of a budget."""

from loopbound.calls.tool_call import ToolCall
from loopbound.state.effects import Routine, in_store
from loopbound.state.run import RunState


def grant(run: RunState, more: dict[str, int]) -> Routine[None]:
    if more:
        run.grant((yield in_store(run, run.ledger.adjust, run.id, more)))


def use_answer(call: ToolCall, run: RunState, key: str) -> Routine[bool]:
    """Whether a person has answered for this call, with a yes or a denial. Each answer serves one call."""
    with run.tree.lock:
        denial = run.bounds.denials.pop(key, None)
        given = denial is None and run.bounds.use_grant(key)
    if denial is not None:
        call.skipped = {"error": "tool call denied", "tool": call.name, "detail": denial}
        return True
    if given:
        yield from grant(run, {key: -1})
    return given
