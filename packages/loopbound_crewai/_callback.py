"""The callback that a user attaches to a Crew, a Flow or an Agent."""

from typing import Any, TypeVar

from crewai import Agent, Crew, Flow

from loopbound.adapter import Adapter, once
from loopbound_crewai import _calls, _entries, _limits, _people, _streams, _work
from loopbound_crewai._kickoff import Attachment

Target = TypeVar("Target", bound=Crew | Flow[Any] | Agent)


HOOKS = (*_calls.HOOKS, *_work.HOOKS, _limits.install, _people.install, _streams.check)


def install() -> None:
    for each in (*HOOKS, _entries.install):  # entries go in last, so their wrappers are outermost
        each()


class BudgetCallback(Adapter):
    """Makes each kickoff of a Crew, a Flow or an Agent one run of `budget`.

    With no budget it joins the run that is open, or else enforces `budget_from(target)`. `tenant`, `caps`,
    `run_id`, `task` and `decision` are values, or functions of the kickoff's inputs.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> "BudgetCallback":
        once(install)  # this early, so that the copy in `attach(crew.copy())` is made under the patches
        return super().__new__(cls)

    def attach(self, target: Target) -> Target:
        """Bound `target` and its copies, in place of any budget that was attached before. Returns it.

        Args:
            target: A crew, a flow or an agent.
        """
        for name in self.budget.tools if self.budget else ():
            if name not in ("*", known := _calls.known_name(name)):
                raise ValueError(
                    f"CrewAI calls the tool {name!r} {known!r}. Use that name in Budget(tools=)."
                )
        once(install)
        _entries.attach(target, Attachment(self, HOOKS))
        return target
