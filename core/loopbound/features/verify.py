"""Ask a budget's verifier about a result."""

from loopbound.state.effects import Routine
from loopbound.state.interrupt import UserCall
from loopbound.state.run import RunState
from loopbound.state.scope import Scope
from loopbound.values.outcome import Stop
from loopbound.values.urls import without_keys


def verify(run: RunState, value: object, what: str) -> Routine[Stop | None]:
    """The stop that the verifier calls for, if any. What it spends comes from the run."""
    assert run.budget.verifier
    scope = Scope(run, "verifier", verifying=True)
    verdict = yield UserCall("The verifier", run.budget.verifier, (value,), scope, run)
    if verdict and not isinstance(verdict, str):
        return None
    why = f": {without_keys(verdict)}" if verdict else "."  # it may quote a tool's error
    return Stop(bound="verifier", detail=f"The verifier rejected {what}{why}")
