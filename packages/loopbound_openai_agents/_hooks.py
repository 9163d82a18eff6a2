"""The object that a user passes to the runner."""

from typing import Unpack

from agents.lifecycle import RunHooksBase

from loopbound import Budget, Decision
from loopbound.adapter import Adapter, AdapterOptions, once
from loopbound_openai_agents import _pauses, _runner
from loopbound_openai_agents._frame import RunnerCall
from loopbound_openai_agents._watching import Hooks, WatchingHooks


class BudgetHooks(WatchingHooks, Adapter):
    """Put each `Runner.run`, `run_sync` or `run_streamed` that is given these hooks under `budget`.

    Args:
        budget: The limits for each run. With None, it joins the run that is open, or else makes `max_turns`
            real.
        hooks: Your own run hooks, which are still called.
        **options: `tenant`, `caps`, `run_id`, `task` and `decision`, as for `Budget.run`. They are values, or
            functions of the runner's call, which has `.agent`, `.input` and `.context`.
    """

    def __init__(
        self, budget: Budget | None = None, *, hooks: Hooks | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        if hooks is not None and not isinstance(hooks, RunHooksBase):
            raise TypeError(f"hooks must be RunHooks, not {type(hooks).__name__}.")
        decision = options.get("decision")

        def decide(call: RunnerCall) -> Decision | bool | None:
            given = decision(call) if callable(decision) else decision
            return _pauses.decision_in(call.input) if given is None else given

        options["decision"] = decide
        Adapter.__init__(self, budget, **options)
        WatchingHooks.__init__(self, hooks)
        once(_runner.install)  # the runner has to notice these hooks before it calls any of them
