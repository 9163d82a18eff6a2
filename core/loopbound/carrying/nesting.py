"""Which run a new run is inside."""

from loopbound.carrying.processes.starting import catch_up
from loopbound.state.lineage import own_lineage
from loopbound.state.scope import Scope
from loopbound.values.outcome import Status


def scope_to_nest_in(scope: Scope | None, *, has_own_name: bool) -> Scope | None:
    """Work that outlives a run still belongs to it, and so do the runs that this work starts.

    A run with its own tenant or id is free of them, as is a run that a finished one's opener starts next.
    """
    if not scope:
        return None
    if has_own_name:
        catch_up(scope)
    for run in scope.run.chain:
        ended = run.outcome
        is_finished = ended and ended.status in (Status.COMPLETE, Status.CANCELLED)
        if not ended or not (has_own_name or (is_finished and scope.opener is own_lineage())):
            return scope if run is scope.run else Scope(run)
    return None
