"""Ask a budget's verifier about a result."""

from loopbound.runtime.effects import Steps
from loopbound.runtime.interrupt import UserCall
from loopbound.runtime.live import Live
from loopbound.runtime.scope import Scope
from loopbound.values.outcome import Stop


def verify(run: Live, value: object, what: str) -> Steps[Stop | None]:
    """The stop that the verifier calls for, if any. What it spends comes from the run."""
    assert run.terms.verifier
    scope = Scope(run, "verifier", verifying=True)
    verdict = yield UserCall("The verifier", run.terms.verifier, (value,), scope, run)
    if verdict and not isinstance(verdict, str):
        return None
    return Stop(bound="verifier", detail=f"The verifier rejected {what}{f': {verdict}' if verdict else '.'}")
