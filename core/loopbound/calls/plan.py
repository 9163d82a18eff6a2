"""What all of a run's calls need, worked out once, and again only when more is granted."""

from loopbound.calls import accounts, gateway_caps
from loopbound.calls.hold import open_holds
from loopbound.calls.traffic import Traffic
from loopbound.state.run import RunState
from loopbound.values.amounts import Limits

_STRICTNESS = ("none", "fitted", "worst")


def _limits_spend(limits: Limits) -> bool:
    return (limits.input_tokens, limits.output_tokens, limits.tokens, limits.usd) != (None,) * 4


def _has_a_say(run: RunState) -> bool:
    return "holds" in run.budget.model_fields_set or bool(run.caps) or _limits_spend(run.bounds.held)


class Plan:
    def __init__(self, run: RunState) -> None:
        root = run.chain[-1]
        self.holds, self.traffic = root.attached(open_holds), root.attached(Traffic)
        self.has_soft_bounds = any(each.bounds.checked for each in run.chain)
        self.detectors = [each.detector for each in run.chain if each.detector]
        self.update(run)
        enforced = [each.account for each in self.totals if each.account.mode != "warn"]
        self.limits_spend = any(_limits_spend(account.limits) for account in enforced)
        self.may_limit_spend = self.limits_spend or any(account.run_id is None for account in enforced)
        """An operator can put a limit on a shared account at any time."""
        self.may_limit_input = self.may_limit_spend or run.bounds.limits_context
        # One hold serves every run above the call, so the strictest of those with something at stake decides.
        asked = [each.budget.holds for each in run.chain if _has_a_say(each)]
        self.holding = max(asked, key=_STRICTNESS.index, default="fitted")

    def update(self, run: RunState) -> None:
        grants = run.tree.grants
        self.totals = gateway_caps.under_outer_limits(accounts.totals(run))
        self.checkpoints = accounts.checkpoints(run)
        self.thinking: dict[tuple[str, int], int] = {}
        """What the thinking budget of a model has been lowered to, as this run neared its end."""
        self.grants = grants
