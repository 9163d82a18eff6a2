"""What all of a run's calls need, worked out once, and again only when more is granted."""

from loopbound.admission import accounts
from loopbound.admission.hold import open_holds
from loopbound.admission.traffic import Traffic
from loopbound.state.run import RunState


class Plan:
    def __init__(self, run: RunState) -> None:
        root = run.chain[-1]
        self.holds, self.traffic = root.attached(open_holds), root.attached(Traffic)
        self.has_soft_bounds = any(each.bounds.checked for each in run.chain)
        self.update(run)

    def update(self, run: RunState) -> None:
        grants = run.tree.grants
        self.totals, self.checkpoints = accounts.totals(run), accounts.checkpoints(run)
        self.grants = grants
